package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// errNotTried means that only a call to the conversion webhook could tell.
var errNotTried = errors.New("only the conversion webhook can produce")

// converter returns a copy of an object in another version, not yet pruned.
type converter func(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error)

// release does to objects what an API server with one CRD would do.
type release struct {
	*crdmodel.Definition
	convert converter
	// replays means that convert ignores its input, and answers with what the running webhook made of the object.
	replays bool
	schemas map[string]*versionSchema
	pairs   map[[2]string]schemaPair
}

// newRelease takes nil for a webhook that cannot be called.
func newRelease(d *crdmodel.Definition, webhook converter) release {
	r := release{Definition: d, convert: webhook, schemas: map[string]*versionSchema{}, pairs: map[[2]string]schemaPair{}}
	if !d.ConvertsByWebhook() {
		r.convert = func(_ context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
			item = item.DeepCopy()
			item.SetAPIVersion(d.Spec.Group + "/" + version)
			return item, nil
		}
	}
	return r
}

// replaying fills in for a webhook that cannot be called, with the API's views of one object.
func (r release) replaying(views object) release {
	if r.convert == nil {
		r.replays = true
		r.convert = func(_ context.Context, _ *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
			if views[version] == nil {
				return nil, fmt.Errorf("%w %s", errNotTried, version)
			}
			return views[version].DeepCopy(), nil
		}
	}
	return r
}

func versionOf(item *unstructured.Unstructured) string { return item.GroupVersionKind().Version }

func (r release) schema(version string) (_ *versionSchema, err error) {
	if !r.Has(version) {
		return nil, fmt.Errorf("the CRD has no version %s", version)
	}
	if r.schemas[version] == nil {
		if r.schemas[version], err = compile(r.Definition, version); err != nil {
			delete(r.schemas, version)
		}
	}
	return r.schemas[version], err
}

// schemaPair says whether two versions have one schema, and whether the first can hold a field that the second lacks.
type schemaPair struct{ same, mayDrop bool }

func (r release) compare(from, to string) schemaPair {
	return schemaPair{same: r.Schemas.Same(from, to), mayDrop: r.MayDrop(from, to)}
}

func (r release) converted(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	if versionOf(item) == version {
		return item.DeepCopy(), nil
	}
	return r.convert(ctx, item, version)
}

// through converts an object to each version in turn, and prunes it in its own and in each of those.
func (r release) through(ctx context.Context, item *unstructured.Unstructured, route ...string) (*unstructured.Unstructured, error) {
	for _, version := range slices.Compact(append([]string{versionOf(item)}, route...)) {
		schema, err := r.schema(version)
		if err != nil {
			return nil, err
		}
		if item, err = r.converted(ctx, item, version); err != nil {
			return nil, err
		}
		schema.prune(item)
	}
	return item, nil
}

// read returns what a client gets. Only the defaults of the stored version apply.
func (r release) read(ctx context.Context, stored *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	schema, err := r.schema(versionOf(stored))
	if err != nil {
		return nil, err
	}
	return r.through(ctx, schema.withDefaults(stored), version)
}

// rewritten returns what is stored after a client has read an object and written it back.
func (r release) rewritten(ctx context.Context, stored *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	view, err := r.read(ctx, stored, version)
	if err != nil {
		return nil, err
	}
	return r.read(ctx, view, r.Storage().Name)
}

// lost returns the stored values that do not come back from a route.
func (r release) lost(ctx context.Context, stored *unstructured.Unstructured, route ...string) (lostFields, error) {
	if !r.replays {
		back, err := r.through(ctx, stored, append(route, versionOf(stored))...)
		if err != nil {
			return nil, err
		}
		return missing(stored, back), nil
	}
	lost := lostFields{}
	for _, version := range route {
		view, err := r.through(ctx, stored, version)
		if err != nil {
			return nil, err
		}
		maps.Copy(lost, unaccounted(stored, view))
	}
	return lost, nil
}

// lostByAll returns the stored values that are lost whichever served version a route begins with.
func (r release) lostByAll(ctx context.Context, stored *unstructured.Unstructured, then ...string) (lostFields, error) {
	common := missing(stored, &unstructured.Unstructured{})
	for _, version := range r.ServedVersions() {
		lost, err := r.lost(ctx, stored, append([]string{version}, then...)...)
		if err != nil {
			return nil, err
		}
		common = lost.intersection(common)
	}
	return common, nil
}

// schemaRefusals returns why an object's own version would refuse it.
func (r release) schemaRefusals(ctx context.Context, item *unstructured.Unstructured) sets.Set[refusal] {
	schema, err := r.schema(versionOf(item))
	if err != nil {
		return sets.New(refusal{text: err.Error()})
	}
	return schema.refusals(ctx, item)
}
