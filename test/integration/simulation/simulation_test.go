// Package simulation compares what package simulate predicts with what a real API server shows, stores and refuses.
// Each seed draws a CRD with two versions from every feature of a schema, and objects whose values repeat.
package simulation

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	defaultSeeds    = 25
	seedsPerCluster = 75
	objectsPerSeed  = 12
)

var versions = []string{"v1", "v2"}

type counts struct {
	mu  sync.Mutex
	all map[string]int
}

func (c *counts) add(outcome string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all[outcome]++
}

// TestPredictions runs SIMULATION_SEEDS seeds from FIRST_SEED.
func TestPredictions(t *testing.T) {
	counted := &counts{all: map[string]int{}}
	for seeds := range slices.Chunk(harness.Seeds(t, "SIMULATION", defaultSeeds), seedsPerCluster) {
		t.Run(fmt.Sprint("from-", seeds[0]), func(t *testing.T) {
			h := harness.New(t, harness.Options{NoAudit: true})
			for _, seed := range seeds {
				t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
					t.Parallel()
					s := subject{T: h.For(t), t: t, counted: counted, dice: dice{rand.New(rand.NewPCG(seed, 0))}}
					s.widgets = harness.Widgets{Group: fmt.Sprintf("seed%d.example.com", seed), ClusterScoped: s.oneIn(4)}
					s.run()
				})
			}
		})
	}
	for _, outcome := range slices.Sorted(maps.Keys(counted.all)) {
		t.Logf("%5d %s", counted.all[outcome], outcome)
	}
	if len(counted.all) < len([]string{"CRDs", "creates", "updates"})*2 {
		t.Error("some kind of request was never refused, or never accepted")
	}
}

type subject struct {
	*harness.T
	dice
	t       *testing.T
	counted *counts
	widgets harness.Widgets
	crd     *apiextensionsv1.CustomResourceDefinition
	server  simulate.Server
}

func (s *subject) run() {
	s.install()
	for i := range objectsPerSeed {
		version := s.crd.Spec.Versions[i%len(versions)]
		root := version.Schema.OpenAPIV3Schema
		object := s.widgets.Object(version.Name, metav1.NamespaceDefault, fmt.Sprint("o", i/len(versions)))
		fields := map[string]json.RawMessage{}
		s.Must(json.Unmarshal(must(object.MarshalJSON()), &fields))
		fields["spec"], fields["status"] = s.value(root.Properties["spec"]), s.value(root.Properties["status"])
		s.Must(object.UnmarshalJSON(must(json.Marshal(fields))))

		s.compareCreate(object)
		// etcd can hold whatever an earlier schema accepted.
		object.SetUID("0a")
		object.SetGeneration(1)
		for _, through := range versions {
			_, err := s.Etcd.Put(s.t.Context(), s.key(object), string(must(object.MarshalJSON())))
			s.Must(err)
			s.compareReadAndUpdate(object, through)
		}
		_, err := s.Etcd.Delete(s.t.Context(), s.key(object))
		s.Must(err)
	}
	if s.t.Failed() {
		s.t.Logf("the CRD: %s", must(json.Marshal(s.crd.Spec.Versions)))
	}
}

// install draws CRDs until the server accepts one. Each refusal must be predicted too.
func (s *subject) install() {
	for {
		s.crd = s.dice.crd(s.widgets)
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(s.crd)
		predicted := simulate.ValidateCRD(s.t.Context(), s.crd, nil)
		err := s.InstallCRD(s.t.Context(), s.crd)
		if err != nil && !apierrors.IsInvalid(err) || (err != nil) != (len(predicted) > 0) {
			s.t.Fatalf("predicted %v, and the server said %v", predicted, err)
		}
		if err == nil {
			s.counted.add("CRDs accepted")
			s.server = simulate.New(crdmodel.WithSchemas(s.crd), nil)
			return
		}
		s.counted.add("CRDs refused")
	}
}

func (s *subject) client(object *unstructured.Unstructured, version string) dynamic.ResourceInterface {
	return s.Dynamic.Resource(s.widgets.GVR(version)).Namespace(object.GetNamespace())
}

func (s *subject) key(object *unstructured.Unstructured) string {
	return s.widgets.Prefix() + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

func (s *subject) compareCreate(object *unstructured.Unstructured) {
	predicted, failure := s.server.Create(s.t.Context(), object)
	_, err := s.client(object, simulate.VersionOf(object)).Create(s.t.Context(), object, metav1.CreateOptions{})
	s.compareWrite("creates", object, predicted, failure, err)
}

func (s *subject) compareReadAndUpdate(stored *unstructured.Unstructured, version string) {
	predicted, failure := s.server.Read(s.t.Context(), stored, version)
	shown, err := s.client(stored, version).Get(s.t.Context(), stored.GetName(), metav1.GetOptions{})
	if (failure != nil) != (err != nil) {
		s.t.Errorf("a read through %s: predicted %v, and got %v, of %v", version, failure, err, stored.Object)
	}
	if failure != nil || err != nil {
		return
	}
	s.counted.add("reads")
	s.compareContent("a read through "+version, stored, predicted, shown)

	write, failure := s.server.Update(s.t.Context(), stored, version)
	shown.SetLabels(map[string]string{"written": "yes"})
	_, err = s.client(stored, version).Update(s.t.Context(), shown, metav1.UpdateOptions{})
	s.compareWrite("updates", stored, write, failure, err)
}

// compareWrite takes the failure that was predicted besides any refusals, and the server's error.
func (s *subject) compareWrite(kind string, sent *unstructured.Unstructured, predicted simulate.Write, failure, err error) {
	fields := sets.New[string]()
	for refusal := range predicted.Refusals {
		fields.Insert(refusal.Field)
	}
	switch {
	case (failure != nil || fields.Len() > 0) != (err != nil):
		s.t.Errorf("%s: predicted %v and %v, and got %v, for %v", kind, predicted.Refusals, failure, err, sent.Object)
	case err == nil:
		s.counted.add(kind + " accepted")
		reply, err := s.Etcd.Get(s.t.Context(), s.key(sent))
		s.Must(err)
		stored := &unstructured.Unstructured{}
		s.Must(stored.UnmarshalJSON(reply.Kvs[0].Value))
		s.compareContent(kind, sent, predicted.Stored, stored)
	default:
		s.counted.add(kind + " refused")
		if refused := refusedFields(err); apierrors.IsInvalid(err) && !refused.Equal(fields) {
			s.t.Errorf("%s: predicted %v, and got %v, for %v", kind, predicted.Refusals, err, sent.Object)
		}
	}
}

func refusedFields(err error) sets.Set[string] {
	fields := sets.New[string]()
	if status, is := errors.AsType[*apierrors.StatusError](err); is && status.ErrStatus.Details != nil {
		for _, cause := range status.ErrStatus.Details.Causes {
			if !strings.Contains(cause.Message, "some validation rules were not checked") {
				fields.Insert(simulate.AnyIndex(cause.Field))
			}
		}
	}
	return fields
}

func (s *subject) compareContent(what string, from, predicted, real *unstructured.Unstructured) {
	content := func(object *unstructured.Unstructured) string {
		return object.GetAPIVersion() + string(must(json.Marshal(simulate.Body(object))))
	}
	if content(predicted) != content(real) {
		s.t.Errorf("%s: predicted %s, and got %s, from %s", what, content(predicted), content(real), content(from))
	}
}
