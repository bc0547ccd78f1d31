package live

import (
	"fmt"
	"strings"
	"testing"
)

func TestValidate(t *testing.T) {
	servers := []string{"https://127.0.0.1:2379"}
	for name, c := range map[string]struct {
		config Config
		want   string
	}{
		"no etcd":                     {},
		"a server":                    {config: Config{Servers: servers}},
		"a socket":                    {config: Config{Servers: []string{"unix:///run/kine.sock"}}},
		"no scheme":                   {Config{Servers: []string{"127.0.0.1:2379"}}, "is not a URL"},
		"an override":                 {config: Config{Servers: servers, Overrides: []string{"/events#http://a;http://b"}}},
		"one without a resource":      {Config{Servers: servers, Overrides: []string{"events#http://a"}}, "is not group/resource#servers"},
		"one with a bad server":       {Config{Servers: servers, Overrides: []string{"/events#a"}}, "is not a URL"},
		"an override alone":           {Config{Overrides: []string{"/events#http://a"}}, "needs --etcd-servers"},
		"a CA alone":                  {Config{CAFile: "ca.crt"}, "need --etcd-servers"},
		"a certificate without a key": {Config{Servers: servers, CertFile: "client.crt"}, "go together"},
		"a CA that is not there":      {Config{Servers: servers, CAFile: "absent.crt"}, "absent.crt"},
	} {
		if err := c.config.Validate(); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAResourcesOverrideOutweighsItsGroups(t *testing.T) {
	config := Config{Overrides: []string{"apps/deployments#http://a", "apps/*#http://b"}}
	if got := config.overridesByWeight(); len(got) != 2 || got[1].servers[0] != "http://a" {
		t.Errorf("got %v", got)
	}
}
