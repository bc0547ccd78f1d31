package printer

import (
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
)

// Audit makes a verdict's JSON evidence that can be kept.
type Audit struct {
	Cluster    string          `json:"cluster,omitempty"`
	Time       string          `json:"time"`
	Version    string          `json:"version"`
	APIServers []auditedServer `json:"apiServers"`
	Counted    []string        `json:"counted"`
	NotSeen    []string        `json:"notSeen"`
}

type auditedServer struct {
	Name       string `json:"name"`
	ConfigHash string `json:"configHash,omitempty"`
	ServerSettings
}

// ServerSettings are what an API server says of itself.
type ServerSettings struct {
	StartTime          string `json:"startTime,omitempty"`
	Version            string `json:"version,omitempty"`
	EncryptionFile     string `json:"encryptionFile,omitempty"`
	AutomaticReload    bool   `json:"automaticReload,omitempty"`
	CompactionInterval string `json:"compactionInterval,omitempty"`
}

// NewServerSettings leaves out what is not known.
func NewServerSettings(started time.Time, s apiservers.Settings) ServerSettings {
	out := ServerSettings{Version: s.Version, EncryptionFile: s.EncryptionFile, AutomaticReload: s.Reloading}
	if !started.IsZero() {
		out.StartTime = started.Format(time.RFC3339)
	}
	if s.Flagz {
		out.CompactionInterval = s.CompactionInterval.String()
	}
	return out
}

// NewAudit returns the output for a record.
func NewAudit(r provenance.Record) *Audit {
	out := &Audit{
		Cluster: string(r.Cluster),
		Time:    r.Time.UTC().Format(time.RFC3339),
		Version: r.Version,
		// An empty list is printed as [], and not as null.
		APIServers: []auditedServer{},
		Counted:    append([]string{}, r.Counted...),
		NotSeen:    append([]string{}, r.NotSeen...),
	}
	for _, server := range r.Servers {
		out.APIServers = append(out.APIServers, auditedServer{
			Name:           server.Name(),
			ConfigHash:     server.ConfigHash,
			ServerSettings: NewServerSettings(server.StartedAt(), server.Settings),
		})
	}
	return out
}
