// Package simulate says what an API server would make of a CRD, and of an object under that CRD. It prunes, defaults
// and validates with the server's own code, and converts with the CRD's own webhook where that may be called.
// It judges nothing.
package simulate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// ErrNotTried means that only a call to the conversion webhook could tell.
var ErrNotTried = errors.New("only the conversion webhook can produce")

// Converter returns a copy of an object in another version, not yet pruned.
type Converter func(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error)

// Server does to objects what an API server with one CRD would do. It is safe for concurrent use.
type Server struct {
	*crdmodel.Definition
	convert Converter
	replays bool
	// compiled has a schema for each version, which is compiled at its first use.
	compiled map[string]func() (*versionSchema, error)
}

// New takes a result of crdmodel.WithSchemas, and nil for a webhook that cannot be called.
func New(definition *crdmodel.Definition, webhook Converter) Server {
	server := Server{Definition: definition, convert: webhook, compiled: map[string]func() (*versionSchema, error){}}
	for _, version := range definition.VersionNames() {
		server.compiled[version] = sync.OnceValues(func() (*versionSchema, error) { return compile(definition, version) })
	}
	if !definition.ConvertsByWebhook() {
		server.convert = server.setVersion
	}
	return server
}

// setVersion is the conversion of a CRD without a webhook.
func (s Server) setVersion(_ context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	item = item.DeepCopy()
	item.SetAPIVersion(s.Spec.Group + "/" + version)
	return item, nil
}

// With returns a server for another CRD that converts as this one does.
func (s Server) With(definition *crdmodel.Definition) Server { return New(definition, s.convert) }

// CanConvert is false if the CRD has a webhook that cannot be called.
func (s Server) CanConvert() bool { return s.convert != nil }

// Replaying fills in for a webhook that cannot be called, with the API's views of one object.
func (s Server) Replaying(views Object) Server {
	if s.CanConvert() {
		return s
	}
	s.replays = true
	s.convert = func(_ context.Context, _ *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
		if views[version] == nil {
			return nil, fmt.Errorf("%w %s", ErrNotTried, version)
		}
		return views[version].DeepCopy(), nil
	}
	return s
}

// Replays reports whether conversion ignores its input, and answers with what the running webhook made of the object.
// The losses that such a server finds are guesses.
func (s Server) Replays() bool { return s.replays }

// VersionOf returns an object's version, which is empty if its content could not be read.
func VersionOf(item *unstructured.Unstructured) string { return item.GroupVersionKind().Version }

func (s Server) schema(version string) (*versionSchema, error) {
	if s.compiled[version] == nil {
		return nil, fmt.Errorf("the CRD has no version %s", version)
	}
	return s.compiled[version]()
}

func (s Server) converted(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	if VersionOf(item) == version {
		return item.DeepCopy(), nil
	}
	return s.convert(ctx, item, version)
}

// Through converts an object to each version in turn, and prunes it in its own and in each of those.
func (s Server) Through(ctx context.Context, item *unstructured.Unstructured, route ...string) (*unstructured.Unstructured, error) {
	for i, version := range slices.Compact(append([]string{VersionOf(item)}, route...)) {
		schema, err := s.schema(version)
		if err != nil {
			return nil, err
		}
		item, err = s.converted(ctx, item, version)
		if err != nil {
			return nil, err
		}
		if _, err := schema.coerce(item, i == 0); err != nil {
			return nil, err
		}
	}
	return item, nil
}

// Read returns what a client gets. Only the defaults of the stored version apply.
func (s Server) Read(ctx context.Context, stored *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	storedIn, err := s.schema(VersionOf(stored))
	if err != nil {
		return nil, err
	}
	schema, err := s.schema(version)
	if err != nil {
		return nil, err
	}
	item, _, err := storedIn.decode(stored, true)
	if err == nil && VersionOf(item) != version {
		item, err = s.convert(ctx, item, version)
	}
	if err != nil {
		return nil, err
	}
	_, err = schema.coerce(item, false)
	return item, err
}

// rewritten returns what is stored after a client has read an object and written it back.
func (s Server) rewritten(ctx context.Context, stored *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	view, err := s.Read(ctx, stored, version)
	if err != nil {
		return nil, err
	}
	return s.Read(ctx, view, s.Storage().Name)
}

// Lost returns the stored values that do not come back from a route. Each version on it prunes, and then fills in its defaults.
func (s Server) Lost(ctx context.Context, stored *unstructured.Unstructured, route ...string) (LostFields, error) {
	if s.replays {
		return s.guessLost(ctx, stored, route)
	}
	item := stored
	for _, version := range slices.Compact(append(slices.Clone(route), VersionOf(stored))) {
		var err error
		item, err = s.Read(ctx, item, version)
		if err != nil {
			return nil, err
		}
	}
	return Missing(stored, item), nil
}

func (s Server) guessLost(ctx context.Context, stored *unstructured.Unstructured, route []string) (LostFields, error) {
	lost := LostFields{}
	for _, version := range route {
		view, err := s.Through(ctx, stored, version)
		if err != nil {
			return nil, err
		}
		maps.Copy(lost, Unaccounted(stored, view))
	}
	return lost, nil
}

// LostByAll returns the stored values that are lost whichever served version a route begins with.
func (s Server) LostByAll(ctx context.Context, stored *unstructured.Unstructured, then ...string) (LostFields, error) {
	common := Missing(stored, &unstructured.Unstructured{})
	for _, version := range s.ServedVersions() {
		lost, err := s.Lost(ctx, stored, append([]string{version}, then...)...)
		if err != nil {
			return nil, err
		}
		common = lost.intersection(common)
	}
	return common, nil
}

// Misfits returns the fields of an object, as one version shows it now and after a write, that do not fit another version.
func (s Server) Misfits(ctx context.Context, stored *unstructured.Unstructured, shownIn, version string) (sets.Set[string], error) {
	schema, err := s.schema(version)
	if err != nil {
		return nil, err
	}
	rewritten, err := s.rewritten(ctx, stored, shownIn)
	if err != nil {
		return nil, err
	}
	paths := sets.New[string]()
	for _, form := range []*unstructured.Unstructured{stored, rewritten} {
		view, err := s.Read(ctx, form, shownIn)
		if err != nil {
			return nil, err
		}
		view, err = s.converted(ctx, view, version)
		if err != nil {
			return nil, err
		}
		paths = paths.Union(schema.misfits(view))
	}
	return paths, nil
}
