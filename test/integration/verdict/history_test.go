package verdict_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// cluster plays a scenario.
type cluster struct {
	*harness.T
	scenario
	t *testing.T
	// operator reaches all servers through a balancer.
	operator *rest.Config
	// deployed has each server's file, loaded or not.
	deployed []file
	// loads counts the reloads of each server.
	loads   [2]int
	written []object
}

// play takes a cluster up to the moment at which its operator asks whether the old key can go.
func play(t *testing.T, s scenario) *cluster {
	h := harness.New(t, harness.Options{APIServers: s.servers, Encryption: s.before.text(false), HotReload: s.hotReload, NoAudit: true, EtcdTLS: s.slip == hiddenByRestore})
	c := &cluster{T: h, scenario: s, t: t, operator: harness.Via(h.StartBalancer().URL, h.Config), deployed: slices.Repeat([]file{s.before}, s.servers)}
	h.InstallWidgets(harness.Widgets{Group: group})
	c.write(20) // More than the plugin samples.
	c.startWebhook()
	oldValue, err := h.Etcd.Get(t.Context(), harness.SecretsPrefix+namespace+"/"+c.written[1].name)
	h.Must(err)

	files := slices.Repeat([]file{s.rotated}, s.servers)
	switch s.slip {
	case laggingServer:
		files[1] = nil
	case readingServer:
		files[1] = s.rotated.editKeys("", secondFirst)
	case differentSecrets:
		files[1] = s.rotated.withOwnRule("secrets").editKeys("secrets", otherSecret)
	}
	if c.put(files); s.slip != notLoaded {
		c.load(files)
	}
	if s.slip != differentSecrets && s.slip != readingServer { // There the second server's own writes would give it away.
		c.write(1)
	}
	c.migrate()
	c.expectContentsUnchanged()
	switch s.slip {
	case oneValueRestored, hiddenByRestore:
		_, err := h.Etcd.Put(t.Context(), string(oldValue.Kvs[0].Key), string(oldValue.Kvs[0].Value))
		h.Must(err)
		if s.slip == hiddenByRestore {
			h.HideFromCache(func() { c.deleteAndAwaitCaches(c.written[1].name) })
		}
	case rolledBack:
		files = slices.Repeat([]file{s.rotated.editKeys("", secondFirst)}, s.servers)
		c.put(files)
		c.load(files)
	}
	if s.restartAfterwards {
		c.restart(c.deployed)
		c.write(1)
	}
	return c
}

func (c *cluster) startWebhook() {
	patch := map[webhook]string{
		addsLabel:    `[{"op": "add", "path": "/metadata/labels", "value": {"seen": "true"}}]`,
		replacesData: `[{"op": "add", "path": "/data", "value": {"one": "Mg=="}}]`,
	}[c.webhook]
	if c.webhook != noWebhook {
		// The cluster's own method leaves the webhook registered at the end, when no server may be able to remove it.
		_, err := c.Cluster.StartAdmissionWebhook(c.t.Context(), harness.Admission{
			Resource: harness.Secrets.GroupResource(),
			Mutate:   func(*admissionv1.AdmissionRequest) string { return patch },
		})
		c.Must(err)
	}
}

// deleteAndAwaitCaches relies on a list being consistent, also where it comes from the watch cache.
func (c *cluster) deleteAndAwaitCaches(secret string) {
	c.Must(c.Kube.CoreV1().Secrets(namespace).Delete(c.t.Context(), secret, metav1.DeleteOptions{}))
	for _, server := range c.Servers {
		_, err := server.Kube.CoreV1().Secrets(namespace).List(c.t.Context(), metav1.ListOptions{})
		c.Must(err)
	}
}

// put gives each server its file, unless that is nil.
func (c *cluster) put(files []file) {
	for i, f := range files {
		if f != nil {
			c.deployed[i] = f
			c.Must(c.Servers[i].WriteEncryption(f.text(false)))
		}
	}
}

var reloads = regexp.MustCompile(`(?m)^apiserver_encryption_config_controller_automatic_reloads_total\{.*status="success".*\} (\d+)$`)

// load has the servers that were given a file take it up.
func (c *cluster) load(files []file) {
	if !c.hotReload {
		c.restart(files)
		return
	}
	for i, server := range c.Servers {
		if files[i] == nil {
			continue
		}
		c.loads[i]++
		c.Eventually(func(ctx context.Context) error {
			metrics, err := server.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
			if found := reloads.FindSubmatch(metrics); found == nil || string(found[1]) != fmt.Sprint(c.loads[i]) {
				time.Sleep(2 * time.Second) // A scrape is costly, and a reload takes up to a minute.
				return errors.Join(err, errors.New("the file is not loaded"))
			}
			return nil
		})
	}
}

// restart stops the servers that have a file before it starts any, so that none meets a key that it lacks.
func (c *cluster) restart(files []file) {
	var starting sync.WaitGroup
	failures := make([]error, len(files))
	for i, server := range c.Servers {
		if files[i] != nil {
			server.Stop()
		}
	}
	for i, server := range c.Servers {
		if files[i] != nil {
			starting.Go(func() { failures[i] = server.Start(c.t.Context()) })
		}
	}
	starting.Wait()
	c.Must(errors.Join(failures...))
	c.Must(c.WaitServed(c.t.Context(), widgets))
}

// scope returns the arguments that say what is migrated or verified.
func (c *cluster) scope() []string {
	args := []string{"--encryption-config", c.WriteFile("copy-*.yaml", []byte(c.copy.text(c.blanked)))}
	switch {
	case c.wholeFile:
	case c.newKey == identity:
		args = []string{"secrets", "--key", identity.provider}
	case c.nameProvider:
		args = []string{"secrets", "--key", c.newKey.name, "--provider", c.newKey.provider}
	default:
		args = []string{"secrets", "--key", c.newKey.name}
	}
	if c.etcd {
		args = append(args, c.EtcdFlags()...)
	}
	return args
}

func (c *cluster) migrate() {
	args := append([]string{"migrate", "--settle-period=0s"}, c.scope()...)
	if c.skipsMigration {
		return
	}
	switch c.slip {
	case secretsOnly:
		c.PluginAs(c.operator, "migrate", "secrets")
		return
	case notLoaded, laggingServer, readingServer, differentSecrets, regeneratedCopy:
		args = append(args, "--active-deadline-seconds=5") // It may rightly wait for ever.
	}
	if result := c.PluginAs(c.operator, args...); result.ExitCode != 0 && c.ordinary() {
		c.t.Errorf("an ordinary migration failed: %s", result)
	}
	if c.slip != none && c.alsoByHand {
		c.replaceAll()
	}
}

// replaceAll is kubectl get | kubectl replace, through the first server, of what the operator's copy names.
func (c *cluster) replaceAll() {
	for _, resource := range resources {
		if !c.copy.covers(resource.GroupResource().String(), "*."+resource.Group) {
			continue
		}
		list, err := c.Dynamic.Resource(resource).List(c.t.Context(), metav1.ListOptions{Limit: 500})
		for i := 0; err == nil && i < len(list.Items); i++ {
			_, _ = c.Dynamic.Resource(resource).Namespace(list.Items[i].GetNamespace()).Update(c.t.Context(), &list.Items[i], metav1.UpdateOptions{}) // Operators overlook errors.
		}
	}
}
