package verdict_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/svm-controller/svm-controller/test/harness"
)

const group, namespace = "example.com", "default"

var (
	widgets   = harness.Widgets{Group: group}.GVR("v1")
	resources = []schema.GroupVersionResource{harness.Secrets, {Version: "v1", Resource: "configmaps"}, {Version: "v1", Resource: "services"}, widgets}
	kinds     = map[string]string{"secrets": "Secret", "configmaps": "ConfigMap", "services": "Service", "widgets": "Widget"}
)

// object is one that a server said it had stored.
type object struct {
	resource schema.GroupVersionResource
	name     string
}

func (o object) manifest() *unstructured.Unstructured {
	manifest := &unstructured.Unstructured{}
	manifest.SetGroupVersionKind(o.resource.GroupVersion().WithKind(kinds[o.resource.Resource]))
	manifest.SetName(o.name)
	manifest.SetAnnotations(map[string]string{"content": o.name})
	switch o.resource.Resource {
	case "services":
		manifest.Object["spec"] = map[string]any{"clusterIP": "None"}
	case "secrets", "configmaps":
		// The values repeat, within an object and among them, as those of real ones do.
		manifest.Object["data"] = map[string]any{"one": "MQ==", "again": "MQ==", "empty": ""}
	}
	return manifest
}

func (o object) isUnchangedIn(stored *unstructured.Unstructured) bool {
	return stored.GetAnnotations()["content"] == o.name && reflect.DeepEqual(stored.Object["data"], o.manifest().Object["data"])
}

// expectContentsUnchanged looks at what the first server can read. Whether that is everything is judged later.
func (c *cluster) expectContentsUnchanged() {
	for _, o := range c.written {
		stored, err := c.Dynamic.Resource(o.resource).Namespace(namespace).Get(c.t.Context(), o.name, metav1.GetOptions{})
		if err == nil && !o.isUnchangedIn(stored) {
			c.t.Fatalf("the migration changed %s %s", o.resource.Resource, o.name)
		}
	}
}

// write creates n objects of each resource through each server, as a cluster's clients do all the time.
func (c *cluster) write(n int) {
	for _, resource := range resources {
		for _, server := range slices.Repeat(c.Servers, n) {
			o := object{resource, fmt.Sprint("o-", len(c.written))}
			if _, err := server.Dynamic.Resource(resource).Namespace(namespace).Create(c.t.Context(), o.manifest(), metav1.CreateOptions{}); err == nil {
				c.written = append(c.written, o)
			} else if c.slip == none {
				c.t.Fatal(err)
			}
		}
	}
}

// without returns each server's file less some keys, or else the operator's copy less them.
func (c *cluster) without(dropped func(key) bool, deployCopy bool) (files []file) {
	for _, f := range c.deployed {
		switch {
		case !c.wholeFile:
			f = f.withOwnRule("secrets").withoutKeys("secrets", dropped)
		case deployCopy:
			f = c.copy.withoutKeys("", dropped)
		default:
			f = f.withoutKeys("", dropped)
		}
		files = append(files, f)
	}
	return files
}

// stop lets clients write for a last time, and stops the servers.
func (c *cluster) stop() {
	c.write(1)
	for _, server := range c.Servers {
		server.Stop()
	}
}

// startWith starts the stopped servers with these files, and returns what was lost.
func (c *cluster) startWith(files []file) (loss error) {
	c.put(files)
	for _, server := range c.Servers {
		c.Must(server.Launch())
	}
	for _, server := range c.Servers {
		loss = harness.Poll(c.t.Context(), harness.Timeout, func(ctx context.Context) error {
			err := c.useEverything(ctx, server)
			if server.Process.Exited() || apierrors.IsInternalError(err) {
				return harness.Permanent(errors.Join(err, fmt.Errorf("through %s", server.Hostname)))
			}
			if err != nil {
				time.Sleep(time.Second) // The server is still starting.
			}
			return err
		})
		if loss != nil {
			return loss
		}
	}
	return nil
}

// useEverything reads and applies each object. After a verdict about a whole file, the server must also list all that it has, and be ready.
func (c *cluster) useEverything(ctx context.Context, server *harness.APIServer) error {
	for _, o := range c.written {
		if !c.wholeFile && o.resource != harness.Secrets {
			continue
		}
		client := server.Dynamic.Resource(o.resource).Namespace(namespace)
		stored, err := client.Get(ctx, o.name, metav1.GetOptions{})
		if err == nil && !o.isUnchangedIn(stored) {
			err = apierrors.NewInternalError(errors.New("its content has changed"))
		}
		if err == nil {
			_, err = client.Apply(ctx, o.name, o.manifest(), metav1.ApplyOptions{FieldManager: "user", DryRun: []string{metav1.DryRunAll}})
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", o.resource.Resource, o.name, err)
		}
	}
	if !c.wholeFile {
		return nil
	}
	lists, err := server.Kube.Discovery().ServerPreferredResources()
	served, parseErr := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists))
	if err := errors.Join(err, parseErr); err != nil {
		return err
	}
	for resource := range served {
		if _, err := server.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 500}); err != nil {
			return fmt.Errorf("listing %s: %w", resource.Resource, err)
		}
	}
	if _, err := server.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx); err != nil {
		return errors.New("the server is not ready")
	}
	return nil
}
