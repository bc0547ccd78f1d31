package apiservers

import (
	"context"
	"encoding/json"
	"time"
)

// Settings are what a server says of itself at /flagz and /statusz, which are on by default from Kubernetes 1.36.
type Settings struct {
	// Flagz means that the next three are known.
	Flagz bool
	// EncryptionFile is a path on the server's machine, or empty if it has none.
	EncryptionFile string
	Reloading      bool
	// CompactionInterval is 0 if the server leaves that to etcd.
	CompactionInterval time.Duration

	StartTime time.Time
	Version   string
}

type flagz struct {
	Flags map[string]string `json:"flags"`
}

type statusz struct {
	StartTime     time.Time `json:"startTime"`
	BinaryVersion string    `json:"binaryVersion"`
}

// zPage returns the zero value if a page is not offered, or not permitted.
func zPage[Page flagz | statusz](ctx context.Context, c *Conn, path, kind string) (page Page) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	accept := "application/json;g=config.k8s.io;as=" + kind
	accept = accept + ";v=v1beta1," + accept + ";v=v1alpha1"
	body, err := c.get(path).SetHeader("Accept", accept).MaxRetries(0).DoRaw(ctx)
	if err == nil {
		_ = json.Unmarshal(body, &page)
	}
	return page
}

func (c *Conn) status(ctx context.Context) statusz {
	return zPage[statusz](ctx, c, "/statusz", "Statusz")
}

func (c *Conn) settings(ctx context.Context) Settings {
	flags := zPage[flagz](ctx, c, "/flagz", "Flagz").Flags
	status := c.status(ctx)
	interval, err := time.ParseDuration(flags["etcd-compaction-interval"])
	return Settings{
		Flagz:              err == nil,
		EncryptionFile:     flags["encryption-provider-config"],
		Reloading:          flags["encryption-provider-config-automatic-reload"] == "true",
		CompactionInterval: interval,
		StartTime:          status.StartTime,
		Version:            status.BinaryVersion,
	}
}

// readSettings asks each process once. Behind a balancer that spreads requests, it cannot be told who answers.
func (p *Pool) readSettings(ctx context.Context) {
	known := p.settings
	p.settings = map[float64]Settings{}
	for _, server := range p.servers {
		if p.spreading.lately() {
			continue
		}
		settings, found := known[server.Started]
		if !found || server.Started == 0 {
			settings = server.settings(ctx)
		}
		p.settings[server.Started] = settings
	}
}

// EncryptionFile returns the path that every server reached has its EncryptionConfiguration at, or "".
func (s State) EncryptionFile() string {
	for _, server := range s.Servers {
		if server.EncryptionFile != s.Servers[0].EncryptionFile {
			return ""
		}
	}
	return s.Servers[0].EncryptionFile
}

// CompactionInterval returns the shortest of the servers that compact etcd, or 0 if none does.
func (s State) CompactionInterval() (shortest time.Duration, known bool) {
	for _, server := range s.Servers {
		if !server.Flagz {
			return 0, false
		}
		interval := server.CompactionInterval
		if interval > 0 && (shortest == 0 || interval < shortest) {
			shortest = interval
		}
	}
	return shortest, shortest > 0 || s.Gap == ""
}
