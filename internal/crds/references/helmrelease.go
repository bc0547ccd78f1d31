package references

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/pager"
)

// HelmRelease is the revision of a release that helm upgrade starts from.
type HelmRelease struct {
	Name  cache.ObjectName
	Chart string
	// Objects are those of its manifest. helm upgrade deletes each that the next manifest lacks.
	Objects sets.Set[ObjectID]
}

// ObjectID leaves out the namespace, which a manifest need not have.
type ObjectID struct {
	Kind schema.GroupKind
	Name string
}

// revision is a record, and what its labels say of it.
type revision struct {
	Holder
	number int
	status string
	atWork bool
}

// HelmReleases returns the releases that are of one of these charts, or that may hold one of these CRDs, sorted by name.
func (c *Client) HelmReleases(ctx context.Context, charts, crds []string) ([]HelmRelease, error) {
	histories, err := c.helmHistories(ctx, cache.ObjectName{})
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var releases []HelmRelease
	var group errgroup.Group
	group.SetLimit(atOnce)
	for name, history := range histories {
		current, installed := currentRevision(history)
		if !installed {
			continue
		}
		group.Go(func() error {
			record, err := c.get(ctx, current.Holder)
			if err != nil {
				return err
			}
			if release, wanted := releaseIn(recordText(record), charts, crds); wanted {
				release.Name = name
				mu.Lock()
				defer mu.Unlock()
				releases = append(releases, release)
			}
			return nil
		})
	}
	err = group.Wait()
	slices.SortFunc(releases, func(a, b HelmRelease) int { return cmp.Compare(a.Name.String(), b.Name.String()) })
	return releases, err
}

// IsHelmAtWork reports whether Helm is installing, upgrading or rolling back a release, which is NAMESPACE/NAME.
func (c *Client) IsHelmAtWork(ctx context.Context, release string) (bool, error) {
	name, err := cache.ParseObjectName(release)
	if err != nil {
		return false, err
	}
	histories, err := c.helmHistories(ctx, name)
	return slices.ContainsFunc(histories[name], func(r revision) bool { return r.atWork }), err
}

// BeingInstalled returns the objects of the revisions that Helm is at work on, if those mention one of these CRDs.
func (c *Client) BeingInstalled(ctx context.Context, crds []string) (sets.Set[ObjectID], error) {
	histories, err := c.helmHistories(ctx, cache.ObjectName{})
	if err != nil {
		return nil, err
	}
	objects := sets.New[ObjectID]()
	for _, pending := range slices.Concat(slices.Collect(maps.Values(histories))...) {
		if !pending.atWork {
			continue
		}
		record, err := c.get(ctx, pending.Holder)
		if err != nil && !pending.IsGone(err) {
			return nil, err
		}
		if err == nil {
			release, _ := releaseIn(recordText(record), nil, crds)
			objects = objects.Union(release.Objects)
		}
	}
	return objects, nil
}

// longestHelmRun tells a Helm command that still runs from one that was killed, whose record stays pending for ever.
const longestHelmRun = time.Hour

func (c *Client) isAtWork(record metav1.Object) bool {
	pending := strings.HasPrefix(record.GetLabels()["status"], "pending-")
	return pending && c.clients.Clock.Since(record.GetCreationTimestamp().Time) < longestHelmRun
}

// helmHistories returns that of one release or, for the zero name, of all. With an error, it has what could be read.
func (c *Client) helmHistories(ctx context.Context, only cache.ObjectName) (map[cache.ObjectName][]revision, error) {
	histories := map[cache.ObjectName][]revision{}
	var failures []error
	for _, storage := range []string{"secrets", "configmaps"} {
		resource := corev1.SchemeGroupVersion.WithResource(storage)
		first := pager.FromEtcd(pager.DefaultLimit)
		first.LabelSelector = "owner=helm"
		if only.Name != "" {
			first.LabelSelector += ",name=" + only.Name
		}
		client := c.clients.Metadata.Resource(resource).Namespace(only.Namespace)
		pages := pager.Pager[*metav1.PartialObjectMetadataList]{List: client.List, First: first}
		err := pages.Each(ctx, func(page *metav1.PartialObjectMetadataList) {
			for _, record := range page.Items {
				if !isRecord(&record) {
					continue
				}
				release := releaseOf(&record)
				number, _ := strconv.Atoi(record.Labels["version"]) // Helm would take it for the oldest too.
				histories[release] = append(histories[release], revision{
					Holder: Holder{Resource: resource, Name: cache.MetaObjectToName(&record)},
					number: number,
					status: record.Labels["status"],
					atWork: c.isAtWork(&record),
				})
			}
		})
		failures = append(failures, err)
	}
	return histories, cmp.Or(failures...)
}

// currentRevision chooses as Helm does: the last that is deployed, or else the last of all.
func currentRevision(history []revision) (_ revision, installed bool) {
	slices.SortFunc(history, func(a, b revision) int { return cmp.Compare(b.number, a.number) })
	if at := slices.IndexFunc(history, func(r revision) bool { return r.status == "deployed" }); at >= 0 {
		return history[at], true
	}
	return history[0], history[0].status != "uninstalled"
}

// releaseIn passes over a record that cannot be decoded: Helm could not upgrade from it either.
func releaseIn(text []byte, charts, crds []string) (_ HelmRelease, wanted bool) {
	var record struct {
		Manifest string
		Chart    struct{ Metadata struct{ Name string } }
	}
	decoded, err := decompress(text)
	if errors.Join(err, json.Unmarshal(decoded, &record)) != nil {
		return HelmRelease{}, false
	}
	release := HelmRelease{Chart: record.Chart.Metadata.Name, Objects: sets.New[ObjectID]()}
	mentions := func(name string) bool { return strings.Contains(record.Manifest, name) }
	if !slices.Contains(charts, release.Chart) && !slices.ContainsFunc(crds, mentions) {
		return release, false
	}
	everyGroup := []string{""}
	editManifest(record.Manifest, everyGroup, func(object *unstructured.Unstructured) (changed bool) {
		release.Objects.Insert(ObjectID{Kind: object.GroupVersionKind().GroupKind(), Name: object.GetName()})
		return false
	})
	return release, true
}

func isRecord(object metav1.Object) bool {
	return strings.HasPrefix(object.GetName(), "sh.helm.release.v1.") && object.GetLabels()["owner"] == "helm"
}

func releaseOf(record metav1.Object) cache.ObjectName {
	return cache.NewObjectName(record.GetNamespace(), record.GetLabels()["name"])
}
