package apiservers

import (
	"context"
	"regexp"
)

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+) failed`)

// Ready reports whether the server passes its readiness checks.
func (c *Conn) Ready(ctx context.Context) bool {
	_, err := c.FailedChecks(ctx)
	return err == nil
}

// FailedChecks names the readiness checks that the server fails. It returns an error unless the server is ready.
func (c *Conn) FailedChecks(ctx context.Context) (names []string, _ error) {
	body, err := c.coordination.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
	for _, match := range failedCheck.FindAllSubmatch(body, -1) {
		names = append(names, string(match[1]))
	}
	return names, err
}
