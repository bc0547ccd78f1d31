package crdverdict_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// subject is one scenario's CRD in the cluster.
type subject struct {
	scenario
	cluster  *harness.Cluster
	webhooks webhooks
	// view hides the other seeds' CRDs from the plugin.
	view *rest.Config
	// applied has the version of the last apply, by object and manager.
	applied map[string]map[string]string
}

func (s *subject) widgets() harness.Widgets { return harness.Widgets{Group: s.group} }

func (s *subject) client(version string) dynamic.ResourceInterface {
	return s.cluster.Dynamic.Resource(s.widgets().GVR(version)).Namespace(metav1.NamespaceDefault)
}

func (s *subject) playHistory(ctx context.Context) (err error) {
	if s.view, err = s.cluster.StartView(s.widgets()); err != nil {
		return err
	}
	s.applied = map[string]map[string]string{}
	for i, e := range s.history {
		edition := fmt.Sprint("edition-", i)
		if err := s.install(ctx, e.release, edition); err != nil {
			return err
		}
		if err := s.awaitEdition(ctx, e.release, edition); err != nil {
			return err
		}
		for _, w := range e.writes {
			// Some histories are broken enough to refuse a write.
			if err := s.playWrite(ctx, e.release, w); err != nil && (i == 0 || s.ordinary) {
				return fmt.Errorf("%v: %w", w, err)
			}
		}
		if err := s.playEnding(ctx, e); err != nil {
			return fmt.Errorf("%s: %w", e.ending, err)
		}
	}
	if err := cmp.Or(s.createHolders(ctx), s.createPolicy(ctx)); err != nil {
		return err
	}
	// A version is not in use just because it once was.
	return s.cluster.AgeManagers(ctx, s.widgets().Prefix())
}

// write returns the path of a file with the release.
func (s *subject) write(r release, edition string) (string, error) {
	manifest, err := s.manifest(r, edition)
	if err != nil {
		return "", err
	}
	return s.cluster.WriteFile("release-*.json", manifest)
}

func (s *subject) manifest(r release, edition string) ([]byte, error) {
	return json.Marshal(r.crd(s.group, edition, s.webhooks))
}

func (s *subject) install(ctx context.Context, r release, edition string) error {
	return s.applyCRD(ctx, r, edition, true)
}

func (s *subject) installUnforced(ctx context.Context, r release, edition string) error {
	return s.applyCRD(ctx, r, edition, false)
}

func (s *subject) applyCRD(ctx context.Context, r release, edition string, force bool) error {
	if s.helm != "" {
		_, err := s.runHelm(ctx, "upgrade --install --disable-openapi-validation", r, edition)
		return err
	}
	manifest, err := s.manifest(r, edition)
	if err == nil {
		_, err = s.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().
			Patch(ctx, s.widgets().Name(), types.ApplyPatchType, manifest, metav1.PatchOptions{FieldManager: "installer", Force: &force})
	}
	return err
}

func (s *subject) awaitEdition(ctx context.Context, r release, edition string) error {
	return harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error {
		table, err := s.cluster.Kube.Discovery().RESTClient().Get().AbsPath("apis", s.group, r.served()[0], "widgets").
			Param("limit", "1").SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(ctx)
		if err == nil && !strings.Contains(string(table), edition) {
			return fmt.Errorf("%s is not yet in use", edition)
		}
		return err
	})
}

// valueOf names the value of one field of one object.
func valueOf(object, field string) string { return "value-" + object + "-" + field }

// content is what is really in that field.
func (s *subject) content(object, field string) string {
	if s.repeats {
		return "1"
	}
	return valueOf(object, field)
}

// valuesIn names the values that an object's JSON still has. It goes by their places, under any name that a version gives those.
func (s *subject) valuesIn(text []byte) (values []string) {
	var object struct {
		Metadata struct{ Name string }
		Spec     struct {
			Size, Capacity, Color, Note string
			Parts                       []struct{ Label string }
		}
	}
	_ = json.Unmarshal(text, &object) // What is not an object has no value.
	spec := object.Spec
	found := map[string]string{"size": cmp.Or(spec.Size, spec.Capacity), "color": spec.Color, "note": spec.Note}
	for _, part := range spec.Parts {
		found["label"] = part.Label
	}
	for field, content := range found {
		if content == s.content(object.Metadata.Name, field) {
			values = append(values, valueOf(object.Metadata.Name, field))
		}
	}
	return values
}

func (s *subject) object(v version, name string, fields []string) *unstructured.Unstructured {
	object, spec := s.widgets().Object(v.name, metav1.NamespaceDefault, name), map[string]any{}
	for _, field := range fields {
		switch {
		case !slices.Contains(v.fields, field):
		case field == "label":
			spec["parts"] = []any{map[string]any{"name": "first", field: s.content(name, field)}}
		default:
			spec[fieldName(s.group, v.name, field)] = s.content(name, field)
		}
	}
	object.Object["spec"] = spec
	return object
}

func (s *subject) apply(ctx context.Context, v version, name, manager string, fields []string) error {
	_, err := s.client(v.name).Apply(ctx, name, s.object(v, name, fields), metav1.ApplyOptions{FieldManager: manager, Force: true})
	return err
}

func (s *subject) playWrite(ctx context.Context, r release, w write) error {
	v := r.version(w.version)
	if w.manager != updater {
		err := s.apply(ctx, v, w.object, w.manager, fieldsOf[w.manager])
		if err == nil {
			if s.applied[w.object] == nil {
				s.applied[w.object] = map[string]string{}
			}
			s.applied[w.object][w.manager] = w.version
		}
		return err
	}
	if s.applied[w.object] == nil {
		return nil // There is nothing to patch.
	}
	patch, err := s.object(v, w.object, fieldsOf[updater]).MarshalJSON()
	if err == nil {
		_, err = s.client(v.name).Patch(ctx, w.object, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: updater})
	}
	return err
}

func (s *subject) playEnding(ctx context.Context, e era) error {
	switch e.ending {
	case nothing:
		return nil
	case migrated, relabelled:
		result, err := s.migrate(ctx, strings.Fields(s.widgets().Name()+when(e.ending == relabelled, " --managed-fields=Relabel"))...)
		if err == nil && result.ExitCode != 0 && s.ordinary {
			return fmt.Errorf("%s", result)
		}
		return err
	case rewrittenByHand, builtInSucceeded:
		for name := range s.applied {
			if _, err := s.client(e.release.versionFor("").name).Patch(ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{FieldManager: "rewriter"}); err != nil {
				return err
			}
		}
	}
	return s.trim(ctx, e)
}

// trim writes the CRD's status as a person or kube-controller-manager does.
func (s *subject) trim(ctx context.Context, e era) error {
	patch, manager := fmt.Sprintf(`{"status":{"storedVersions":[%q]`, e.release.storage), "kubectl-patch"
	if reason := map[ending]string{builtInSucceeded: "MigrationSucceeded", builtInFailed: "MigrationFailed"}[e.ending]; reason != "" {
		crd, err := s.cluster.CRD(ctx, s.widgets().Name())
		if err != nil {
			return err
		}
		conditions := slices.DeleteFunc(crd.Status.Conditions, func(c condition) bool { return c.Type == "StorageMigrating" })
		list, err := json.Marshal(append(conditions, condition{Type: "StorageMigrating", Status: "False", Reason: reason, ObservedGeneration: crd.Generation}))
		if err != nil {
			return err
		}
		patch, manager = patch+`,"conditions":`+string(list), "migration-runner-controller"
	}
	_, err := s.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().
		Patch(ctx, s.widgets().Name(), types.MergePatchType, []byte(patch+"}}"), metav1.PatchOptions{FieldManager: manager}, "status")
	return err
}

// migrate need not settle, since no write is in flight when a release is installed.
func (s *subject) migrate(ctx context.Context, args ...string) (harness.Result, error) {
	return s.plugin(ctx, append([]string{"migrate", "--settle-period=0s", "--retry-timeout=10s"}, args...)...)
}

func (s *subject) plugin(ctx context.Context, args ...string) (harness.Result, error) {
	process, err := s.cluster.StartPlugin(s.view, args...)
	if err != nil {
		return harness.Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	return process.Wait(ctx)
}
