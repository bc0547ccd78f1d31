package apiservers

import (
	"context"
	"regexp"
)

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+) failed`)

// NotReady is a server that does not pass its readiness checks. Checks is empty if it did not answer.
type NotReady struct {
	Name   string
	Checks []string
}

// NotReady asks every server.
func (s *Scrape) NotReady(ctx context.Context) (found []NotReady) {
	for i := range max(len(s.Conns), s.Tries()) {
		at := i % len(s.Conns)
		checks, err := s.Conns[at].failedChecks(ctx)
		if err == nil {
			continue
		}
		if s.Spread {
			return []NotReady{{Name: "an API server", Checks: checks}}
		}
		found = append(found, NotReady{Name: s.Servers[at].Name(), Checks: checks})
	}
	return found
}

// failedChecks returns an error unless the server is ready.
func (c *Conn) failedChecks(ctx context.Context) (names []string, _ error) {
	body, err := c.get("/readyz").MaxRetries(0).DoRaw(ctx)
	for _, match := range failedCheck.FindAllSubmatch(body, -1) {
		names = append(names, string(match[1]))
	}
	return names, err
}
