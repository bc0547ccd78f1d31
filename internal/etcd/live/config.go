package live

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

// Config says how to read the cluster's etcd. The zero value is no etcd.
type Config struct {
	Servers                           []string
	Prefix, CAFile, CertFile, KeyFile string
	// Overrides are "group/resource#server;server".
	Overrides []string
}

// AddFlags adds kube-apiserver's flags for etcd.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Servers, "etcd-servers", nil,
		"The cluster's etcd servers (scheme://host:port), comma separated. They are only read, to find the stale objects.")
	flags.StringSliceVar(&c.Overrides, "etcd-servers-overrides", nil,
		"Resources that are in another etcd, as group/resource#server;server, comma separated.")
	flags.StringVar(&c.Prefix, "etcd-prefix", etcd.DefaultPrefix, "The prefix of the API server's keys in etcd.")
	flags.StringVar(&c.CAFile, "etcd-cafile", "", "The certificate authority file for etcd.")
	flags.StringVar(&c.CertFile, "etcd-certfile", "", "The client certificate file for etcd.")
	flags.StringVar(&c.KeyFile, "etcd-keyfile", "", "The client key file for etcd.")
}

// Validate returns every problem with the settings.
func (c *Config) Validate() error {
	var problems []error
	servers := slices.Clone(c.Servers)
	for _, text := range c.Overrides {
		override, err := parseOverride(text)
		servers = append(servers, override.servers...)
		problems = append(problems, err)
	}
	for _, server := range servers {
		if !isServerURL(server) {
			problems = append(problems, fmt.Errorf("--etcd-servers: %q is not a URL such as https://127.0.0.1:2379", server))
		}
	}
	switch {
	case len(c.Servers) == 0 && len(c.Overrides) > 0:
		problems = append(problems, errors.New("--etcd-servers-overrides needs --etcd-servers"))
	case len(c.Servers) == 0 && c.CAFile+c.CertFile+c.KeyFile != "":
		problems = append(problems, errors.New("the etcd TLS flags need --etcd-servers"))
	case (c.CertFile == "") != (c.KeyFile == ""):
		problems = append(problems, errors.New("--etcd-certfile and --etcd-keyfile go together"))
	default:
		_, err := c.tls()
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func isServerURL(server string) bool {
	parsed, err := url.Parse(server)
	if err != nil {
		return false
	}
	return slices.Contains([]string{"http", "https", "unix", "unixs"}, parsed.Scheme) && parsed.Host+parsed.Path != ""
}

// override keeps a resource, or with "*" a whole group, in another etcd.
type override struct {
	resource schema.GroupResource
	servers  []string
}

func parseOverride(text string) (override, error) {
	name, servers, hasServers := strings.Cut(text, "#")
	group, resource, _ := strings.Cut(name, "/")
	if !hasServers || resource == "" || strings.Contains(resource, "/") {
		return override{}, fmt.Errorf("--etcd-servers-overrides: %q is not group/resource#servers, such as /events#https://127.0.0.1:2379", text)
	}
	return override{
		resource: schema.GroupResource{Group: group, Resource: resource},
		servers:  strings.Split(servers, ";"),
	}, nil
}

func (o override) wholeGroup() bool { return o.resource.Resource == "*" }

func (o override) directories() []string {
	if o.wholeGroup() {
		return etcd.NewLayout().DirectoriesOf(o.resource.Group)
	}
	return etcd.Directories(o.resource)
}

// overridesByWeight puts those that win last: one of a resource outweighs that of its group, in whichever order they are given.
func (c *Config) overridesByWeight() []override {
	var ofGroups, ofResources []override
	for _, text := range c.Overrides {
		parsed, _ := parseOverride(text) // Validate has checked it.
		if parsed.wholeGroup() {
			ofGroups = append(ofGroups, parsed)
		} else {
			ofResources = append(ofResources, parsed)
		}
	}
	return append(ofGroups, ofResources...)
}

func (c *Config) tls() (*tls.Config, error) {
	if c.CAFile+c.CertFile == "" {
		return nil, nil
	}
	config, err := transport.TLSInfo{TrustedCAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile}.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the etcd TLS files: %w", err)
	}
	return config, nil
}

// ServersOf returns the etcd servers that have a path, which is a key without the prefix.
func (c *Config) ServersOf(path string) []string {
	servers := c.Servers
	for _, override := range c.overridesByWeight() {
		if slices.ContainsFunc(override.directories(), func(dir string) bool { return strings.HasPrefix(path, dir) }) {
			servers = override.servers
		}
	}
	return servers
}
