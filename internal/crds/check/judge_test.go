package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestJudge(t *testing.T) {
	const migrate, relabel = " | migrate", " | migrate --managed-fields=Relabel"
	const lossy = " | migrate --dry-run --pruning=Allow"
	// The object is stored as in "v1=ab". with has "etcd", "call", "cut", or for a dry run "read-only" or "one-way".
	for name, c := range map[string]struct{ live, next, object, managers, with, want string }{
		"a new storage version":         {"v1:storage=a", "v1=a v2:storage=ab", "v1=a", "helm@v1", "", "Fine:"},
		"a migrated version goes":       {"v1=a v2:storage=a", "v2:storage=a", "v2=a", "helm@v2", "", "Fine:"},
		"an unused field goes":          {"v1:storage=ab", "v1:storage=a", "v1=a", "", "", "Fine:"},
		"a loss that is not new":        {"v1:stored=ab v2:storage=a", "v1=ab v2:storage=ac", "v1=ab", "", "", "Fine:"},
		"the list broke off":            {"v1:storage=a", "v1:storage=a", "v1=a", "", "cut", "Unknown: NotChecked"},
		"a field goes":                  {"v1:storage=ab", "v1:storage=a", "v1=ab", "", "", "Unsafe: Pruned(b)"},
		"storage moves and lacks it":    {"v1:storage=ab v2=a", "v1=ab v2:storage=a", "v1=ab", "", "", "Unsafe: Pruned(b)"},
		"a new version lacks it":        {"v1:storage=ab", "v1:storage=ab v2=a", "v1=ab", "", "", "Unsafe: Pruned(b)"},
		"only the old version had it":   {"v1:stored=ab v2:storage=a", "v1=a v2:storage=a", "v1=ab", "", "", "Unsafe: Pruned(b)"},
		"only the old version shows it": {"v1:stored=ab v2:storage=a", "v1:unserved=ab v2:storage=a", "v1=ab", "", "", "Unsafe: Pruned(b)"},
		"hidden, and dropped":           {"v1:stored,unserved=ab v2:storage=a", "v1:unserved=a v2:storage=a", "v1=ab", "", "", "Unknown: NotChecked"},
		"hidden, but not in etcd":       {"v1:stored,unserved=ab v2:storage=a", "v1:unserved=a v2:storage=a", "v1=ab", "", "etcd", "Unsafe: Pruned(b)"},
		"nothing is served":             {"v1:storage=a", "v1:storage,unserved=a", "v1=a", "", "", "Unsafe: Pruned"},

		"a stored version goes":    {"v1:stored=a v2:storage=a", "v2:storage=a", "v1=a", "helm@v1", "", "Blocked: StoredVersionRemoved ManagedFields" + migrate},
		"the migration drops":      {"v1:stored=ab v2:storage=a", "v2:storage=a", "v1=ab", "", "", "Blocked: StoredVersionRemoved Pruned(b)" + lossy},
		"it would drop unseen":     {"v1:stored,unserved=ab v2:storage=a", "v2:storage=a", "v1=ab", "", "", "Blocked: StoredVersionRemoved"},
		"unless etcd is read":      {"v1:stored,unserved=ab v2:storage=a", "v2:storage=a", "v1=ab", "", "etcd", "Blocked: StoredVersionRemoved Pruned(b)" + lossy},
		"the storage version goes": {"v1:storage=a v2=a", "v2:storage=a", "v1=a", "helm@v1", "", "Blocked: StorageVersionRemoved ManagedFields"},
		"no version is shared":     {"v1:storage=a", "v2:storage=a", "v1=a", "helm@v1", "", "Blocked: NoSharedVersion"},
		"and a webhook is needed":  {"v1:storage=a", "v2:storage=x v3=x webhook", "v1=a", "", "", "Incompatible: NoSharedVersion"},
		"storage is not served":    {"v1:stored,unserved=a v2:storage,unserved=a v3=a", "v2:storage=a v3=a", "v2=a", "", "", "Blocked: StoredVersionRemoved"},

		"the built-in migrator failed": {"v1=a v2:storage=a failed", "v2:storage=a", "v2=a", "", "", "Blocked: StoredVersionRemoved" + migrate},
		"it failed, and did the work":  {"v1=a v2:storage=a failed", "v2:storage=a", "v2=a", "", "etcd", "Fine:"},
		"trimmed by hand":              {"v1=a v2:storage=a trimmed", "v2:storage=a", "v1=a", "", "", "Unknown: StoredVersionsInDoubt" + migrate},
		"trimmed, and nothing goes":    {"v1=a v2:storage=a trimmed", "v1=a v2:storage=ab", "v1=a", "", "", "Fine:"},
		"trimmed too early":            {"v1=a v2:storage=a", "v2:storage=a", "v1=a", "", "etcd", "Blocked: StoredVersionRemoved" + migrate},
		"the object belies the list":   {"v1=ab v2:storage=a", "v2:storage=a", "v1=ab", "", "", "Unknown: StoredVersionsInDoubt Pruned(b)" + lossy},

		"the webhook goes as storage moves": {"v1:storage=a v2=x webhook", "v1=a v2:storage=x", "v1=a", "", "", "Unsafe: Pruned(a) Pruned(x)"},
		"the webhook goes before v1":        {"v1=a v2:storage=x webhook", "v1=a v2:storage=x", "v2=x", "", "", "Unsafe: Pruned(a) Pruned(x)"},
		"the webhook goes with v1":          {"v1=a v2:storage=x webhook", "v2:storage=x", "v2=x", "", "", "Fine:"},
		"the webhook goes unmigrated":       {"v1:stored=b v2:storage=b webhook", "v1=b v2:storage=b", "v1=b", "", "", "Blocked: ConversionRemoved" + migrate},
		"a new webhook":                     {"v1:storage=a", "v1=a v2:storage=x webhook", "v1=a", "", "", "Unknown: WebhookNotTried"},
		"a new webhook, called":             {"v1:storage=a", "v1=a v2:storage=x webhook", "v1=a", "", "call", "Fine:"},
		"a new webhook that drops":          {"v1:storage=ab", "v1=ab v2:storage=x webhook", "v1=ab", "", "call", "Unsafe: Pruned(b)"},
		"another webhook":                   {"v1=a v2:storage=x webhook", "v1=a v2:storage=x webhook:other", "v2=x", "", "", "Unknown: WebhookNotTried"},
		"storage moves behind a webhook":    {"v1:storage=a v2=x webhook", "v1=a v2:storage=x webhook", "v1=a", "", "", "Fine:"},
		"and does not come back":            {"v1:storage=a v2=x webhook", "v1=a v2:storage=x webhook", "v1=a", "", "one-way", "Unsafe: Pruned(a)"},
		"and no dry run is allowed":         {"v1:storage=a v2=x webhook", "v1=a v2:storage=x webhook", "v1=a", "", "read-only", "Unknown: WebhookNotTried"},
		"and a value has no counterpart":    {"v1:storage=ab v2=x webhook", "v1=ab v2:storage=x webhook", "v1=ab", "", "", "Unknown: WebhookNotTried(b)"},

		"a manager that stays":            {"v1=a v2:storage=a", "v2:storage=a", "v2=a", "helm@v1=a", "", "Blocked: ManagedFields" + relabel},
		"a manager that is not served":    {"v1:unserved=a v2:storage=a", "v2:storage=a", "v2=a", "helm@v1=a", "", "Blocked: ManagedFields" + migrate},
		"a manager of a renamed field":    {"v1=a v2:storage=x webhook", "v2:storage=x", "v2=x", "helm@v1=a", "", "Blocked: ManagedFields" + relabel},
		"one that cannot be followed":     {"v1:unserved=a v2:storage=x webhook", "v2:storage=x", "v2=x", "helm@v1=a", "", "Blocked: ManagedFields"},
		"and another that would move too": {"v1=a v2:storage=x v3:unserved=y webhook", "v2:storage=x v3:unserved=y webhook", "v2=x", "helm@v1=a argo@v3=y", "", "Blocked: ManagedFields"},
		"a default that v1 cannot hold":   {"v1=a v2:storage=a", "v1=a v2:storage=aD", "v2=a", "helm@v1 argo@v2", "", "Unsafe: ManagedFields(D)"},
		"and nobody applies v2":           {"v1:storage=a", "v1=a v2:storage=aD", "v1=a", "helm@v1", "", "Fine: ManagedFields(D)"},
	} {
		t.Run(name, func(t *testing.T) {
			report := judge(gather(t, c.live, c.next, c.object, c.managers, c.with))
			if got := summarize(report); got != c.want || report.Objects != 1 {
				t.Errorf("got %q, want %q: %+v", got, c.want, report)
			}
		})
	}
}

// gather returns the facts about one object.
func gather(t *testing.T, live, next, stored, managers, with string) facts {
	f := facts{installed: crdtest.CRD(live), live: crdtest.CRD(live), manifest: manifests.CRD{CustomResourceDefinition: crdtest.CRD(next)}}
	f.objects = newInspection(f, time.Time{}, func(d *crdmodel.Definition) simulate.Converter {
		if with == "call" && d.ConvertsByWebhook() {
			return crdtest.Renaming
		}
		return nil
	})
	o := serve(t, crdtest.Define(live), stored, managers, with == "etcd")
	o[simulate.WrittenBack] = o[crdtest.Define(next).Storage().Name]
	switch with {
	case "read-only":
		o[simulate.WrittenBack] = &unstructured.Unstructured{}
	case "one-way":
		o[simulate.WrittenBack] = o[simulate.WrittenBack].DeepCopy()
		unstructured.RemoveNestedField(o[simulate.WrittenBack].Object, "spec", "x")
	}
	f.objects.add(t.Context(), o)
	f.objects.finish(map[string]error{"cut": errors.New("cut")}[with])
	return f
}

func serve(t *testing.T, live *crdmodel.Definition, words, managers string, etcd bool) simulate.Object {
	version, letters, _ := strings.Cut(words, "=")
	stored := &unstructured.Unstructured{}
	stored.SetAPIVersion("example.com/" + version)
	stored.SetKind("Widget")
	stored.SetName("one")
	stored.SetManagedFields(crdtest.ManagedBy(managers))
	for _, letter := range strings.Split(letters, "") {
		crdtest.Must(0, unstructured.SetNestedField(stored.Object, "value of "+letter, "spec", letter))
	}
	o := simulate.Object{}
	for _, served := range live.ServedVersions() {
		o[served] = crdtest.Must(simulate.New(live, crdtest.Renaming).Read(t.Context(), stored, served))
	}
	if etcd {
		o[simulate.InEtcd] = stored
	}
	return o
}

// summarize gives each finding's reason, with the field of spec that it names.
func summarize(report Report) string {
	words := []string{string(report.Verdict) + ":"}
	for _, finding := range report.Findings {
		word := string(finding.Kind)
		if _, field, found := strings.Cut(finding.Message, "spec."); found {
			word += fmt.Sprintf("(%c)", field[0])
		}
		if finding.Verdict != verdict.Fine || finding.Kind != plan.KindNotChecked {
			words = append(words, word)
		}
	}
	if report.Command != nil {
		words = append(append(words, "| migrate"), report.Command[2:]...)
	}
	return strings.Join(slices.Compact(words), " ")
}

func TestAVerdictWithoutEvidenceIsUnknown(t *testing.T) {
	if got := judge(facts{manifest: manifests.CRD{CustomResourceDefinition: crdtest.CRD("v1:storage")}, live: crdtest.CRD("v1:storage")}); got.Verdict != verdict.Unknown {
		t.Errorf("got %+v", got)
	}
}

func TestValidateCRD(t *testing.T) {
	type definition = apiextensionsv1.CustomResourceDefinition
	for name, c := range map[string]struct {
		edit func(*definition)
		want string
	}{
		"a stored version goes": {func(d *definition) { d.Spec.Versions = d.Spec.Versions[1:] }, ""},
		"another scope":         {func(d *definition) { d.Spec.Scope = "Cluster" }, "ImmutableField spec.scope cannot change to Cluster"},
		"a misspelt scope":      {func(d *definition) { d.Spec.Scope = "namespaced" }, `InvalidCRD spec.scope: Unsupported value: "namespaced": supported values: "Cluster", "Namespaced"`},
		"a bad caBundle": {
			func(d *definition) { d.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("\n") },
			"InvalidCRD spec.conversion.webhook.clientConfig.caBundle: Invalid value: unable to load root certificates: unable to parse bytes as PEM block",
		},
	} {
		next := crdtest.CRD("v1 v2:storage webhook")
		c.edit(next)
		got := ""
		for _, p := range validateCRD(t.Context(), next, crdtest.CRD("v1:stored v2:storage webhook")) {
			got += string(p.Kind) + " " + strings.TrimPrefix(p.Message, "the API server would refuse it: ")
		}
		if got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestJudgeStored(t *testing.T) {
	for _, c := range []struct {
		live, managers string
		needsMigration bool
		want           []OldManager
	}{
		{"v1:storage v2", "helm@v1 argo@v2", false, nil},
		{"v1:stored v2:storage", "helm@v2", true, nil},
		{"v1 v2:storage failed", "helm@v2", true, nil},
		{"v1 v2:storage", "helm@v1 helm@v1 argo@v1", false, []OldManager{{"argo", "v1", 2, false}, {"helm", "v1", 2, false}}},
		{"v1:storage v2:unserved", "helm@v2", false, []OldManager{{"helm", "v2", 2, false}}},
		{"v2:storage", "helm@v1", true, []OldManager{{"helm", "v1", 2, true}}},
	} {
		managers := objectsByManager{}
		managers.add(crdtest.ManagedBy(c.managers))
		managers.add(crdtest.ManagedBy(c.managers))
		got := judgeStored(crdtest.Define(c.live), 2, managers)
		if diff := cmp.Diff(c.want, got.OldManagers); diff != "" || got.NeedsMigration() != c.needsMigration {
			t.Errorf("%s, written by %s: needs migration is %t\n%s", c.live, c.managers, got.NeedsMigration(), diff)
		}
	}
}
