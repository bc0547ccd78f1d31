package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

const (
	auditPolicyFile = "audit-policy.yaml"
	auditPolicy     = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ["system:apiserver"]}
- {level: Metadata}
`
)

// AuditEntry is one request in the audit log.
type AuditEntry struct {
	Verb       string    `json:"verb"`
	RequestURI string    `json:"requestURI"`
	UserAgent  string    `json:"userAgent"`
	Stage      string    `json:"stage"`
	Received   time.Time `json:"requestReceivedTimestamp"`
	User       struct {
		Username string `json:"username"`
	} `json:"user"`
	ObjectRef struct {
		APIGroup    string `json:"apiGroup"`
		APIVersion  string `json:"apiVersion"`
		Resource    string `json:"resource"`
		Subresource string `json:"subresource"`
		Namespace   string `json:"namespace"`
		Name        string `json:"name"`
	} `json:"objectRef"`
	ResponseStatus struct {
		Code int `json:"code"`
	} `json:"responseStatus"`
}

func (s *APIServer) auditLog() string { return s.cluster.path(s.name + "-audit.jsonl") }

// Audit returns one entry for each request that user has made, server by server. A watch appears
// as soon as it starts; any other request, just after its response.
func (c *Cluster) Audit(user string) ([]AuditEntry, error) {
	var entries []AuditEntry
	for _, server := range c.Servers {
		log, err := os.ReadFile(server.auditLog())
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(log) {
			// A line without an end is still being written.
			if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(user)) {
				continue
			}
			var entry AuditEntry
			if err := json.Unmarshal(line, &entry); err != nil {
				return nil, fmt.Errorf("reading %s: %w", server.auditLog(), err)
			}
			endOfWatch := entry.Verb == "watch" && entry.Stage == "ResponseComplete"
			if entry.User.Username == user && !endOfWatch {
				entries = append(entries, entry)
			}
		}
	}
	return entries, nil
}
