package cli

import (
	"maps"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/check"
	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	statuscmd "github.com/svm-controller/svm-controller/internal/cli/status"
	"github.com/svm-controller/svm-controller/internal/cli/verify"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	keyverify "github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/status"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/golden"
)

const escapes = "frozen\x1b]0;x\a\u009b2J\nSucceeded"

// fullStatus gives each field a value of its own, so that two cannot be swapped unnoticed.
func fullStatus() svmv1.StorageVersionMigrationStatus {
	at := func(minute int) *metav1.Time { return new(metav1.Date(2026, 1, 2, 3, minute, 0, 0, time.UTC)) }
	return svmv1.StorageVersionMigrationStatus{
		Phase: svmv1.PhaseFailed, ResourceVersion: "4711", Progress: "65/70",
		Counts: svmv1.Counts{
			Total:      70,
			Rewritten:  40,
			Current:    12,
			Superseded: 7,
			Deleted:    5,
			Failed:     1,
			Mutated:    2,
			Relabelled: 3,
			Pruned:     4,
		},
		Failures:  []svmv1.ObjectReport{{Namespace: "a", Name: "one", Reason: "Invalid", Message: escapes}},
		Findings:  []svmv1.ObjectReport{{Namespace: "b", Name: "two", Reason: "Mutated", Message: "spec.size"}},
		Warnings:  []string{"a webhook matches"},
		Assurance: svmv1.AssuranceAgreed, AssuranceMessage: "2 API servers agree", ExpectedGrowthBytes: 5 << 20,
		StartTime: at(1), CompletionTime: at(2), EstimatedCompletionTime: at(3),
	}
}

// fullObject also has what the output leaves out: the generation, the checkpoint and the conditions.
func fullObject() svmv1.StorageVersionMigration {
	object := svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: "widgets-x7k2p"}, Status: fullStatus()}
	object.Spec = svmv1.StorageVersionMigrationSpec{
		Resource: svmv1.Resource{Group: "example.com", Version: "v2", Resource: "widgets"},
		DryRun:   true,
	}
	object.Status.ObservedGeneration, object.Status.Checkpoint = 3, "opaque"
	object.Status.Conditions = []metav1.Condition{{
		Type:    svmv1.ConditionReady,
		Reason:  svmv1.ReasonObjectsFailed,
		Message: "1 object could not be written",
	}}
	return object
}

func newObject() svmv1.StorageVersionMigration {
	return svmv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{Name: "secrets-9qd4m"},
		Spec:       svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "secrets"}},
	}
}

func fullCRDs() []crdcheck.Diagnosis {
	return []crdcheck.Diagnosis{
		{Stored: crdcheck.Stored{
			Name:                   "widgets.example.com",
			StorageVersion:         "v2",
			OldVersions:            []string{"v1"},
			Objects:                70,
			Error:                  "the second page is forbidden",
			BuiltInMigrationFailed: true,
			OldManagers:            []crdcheck.OldManager{{Manager: "helm", Version: "v0", Objects: 60, Removed: true}, {}},
		}},
		{Stored: crdcheck.Stored{Name: "gadgets.example.com", Error: "the CRD serves no version"}},
		{Stored: crdcheck.Stored{
			Name:        "gizmos.example.com",
			Error:       "request to convert CR from an invalid group/version: example.com/v1",
			LostVersion: "v1",
		}},
	}
}

func fullVerification() assurance.Report {
	old := etcd.Form{Key: keyconfig.Key{Provider: "kms", Name: "vault", IDHash: "sha256:0123456789abcdef"}, APIVersion: "v1"}
	return assurance.Report{
		Judgement: assurance.Judgement{Verdict: verdict.Unsafe, Reasons: []string{"1 value outside the resources is stale"}},
		Keys: &assurance.Keys{
			CanGo:    []keyconfig.Key{{Provider: "aescbc", Name: "k0"}},
			MustStay: []assurance.KeptKey{{Key: old.Key, Reason: "values are stored under it: 5"}},
		},
		FromEtcd: true, APIServers: 2, StalePaths: []string{"/registry/masterleases/a"}, Warnings: []string{escapes},
		Resources: []assurance.ResourceReport{
			{
				Resource: "secrets", Judgement: assurance.Judgement{Verdict: verdict.Unsafe, Reasons: []string{"3 of 9 objects are stale"}},
				Count:  etcd.Count{Objects: 9, Stale: 3, StaleObjects: []string{"a/one"}, Undecided: 4},
				Stored: []assurance.Stored{{Form: old, Objects: 5, Stale: true}, {}},
			},
			{Resource: "configmaps", Judgement: assurance.Judgement{Verdict: verdict.Fine}, Stored: []assurance.Stored{}},
			{Resource: "pods", Judgement: assurance.Judgement{Verdict: verdict.Unknown}, Stored: []assurance.Stored{}},
		},
	}
}

func fullInspection() keyverify.Inspection {
	secrets, vault := schema.GroupResource{Resource: "secrets"}, keyconfig.Key{Provider: "kms", Name: "vault", IDHash: "sha256:0123"}
	summary := etcd.Summary{Sets: []etcd.ValueSet{
		{
			Class: etcd.Class{
				Resource:      secrets,
				Key:           keyconfig.Key{Provider: "aescbc", Name: escapes},
				State:         etcd.WrongKey,
				Undecryptable: true,
			},
			Objects: 1,
			Paths:   []string{"/registry/secrets/a/" + escapes},
		},
		{
			Class:   etcd.Class{Resource: secrets, Key: keyconfig.Plaintext(), APIVersion: "v1", State: etcd.Readable, Exposed: true},
			Objects: 1,
			Paths:   []string{"/registry/secrets/a/two"},
		},
		{Class: etcd.Class{Resource: secrets, Key: vault, KeyID: "id-7", State: etcd.NotTried}, Objects: 5},
	}}
	return keyverify.Inspection{Contents: assurance.JudgeContents(summary, nil), Warnings: []string{"the file has no hash"}}
}

func fullFileReport() assurance.FileReport {
	return assurance.FileReport{
		Judgement:  assurance.Judgement{Verdict: verdict.Fine, Reasons: []string{escapes}},
		Advice:     []string{"Keep aescbc:k1"},
		Warnings:   []string{"There is no way back."},
		Ciphertext: true, Secrets: true, Counters: true, CurrentShown: true, APIServers: 2, Problems: fullInspection().Problems,
		Changes: []assurance.WriteChange{{
			Resource: "secrets",
			From:     keyconfig.Plaintext(),
			To:       keyconfig.Key{Provider: "aescbc", Name: "k2"},
		}},
	}
}

func fullAudit() *printer.Audit {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	server := apiservers.Server{Settings: apiservers.Settings{
		Flagz:              true,
		EncryptionFile:     "/etc/kubernetes/encryption.yaml",
		Reloading:          true,
		CompactionInterval: 5 * time.Minute,
		StartTime:          at.Add(-time.Hour),
		Version:            "1.37.2",
	}}
	server.ConfigHash = "sha256:fedcba9876543210"
	return printer.NewAudit(provenance.Record{
		Cluster: "5e1f0c2a",
		Time:    at,
		Version: "v1.2.3",
		Servers: []apiservers.Server{server},
		Counted: []string{"9 objects of secrets"},
		NotSeen: []string{"backups"},
	})
}

// releasedOutputs has each command's output with every field filled, and with as few as can be.
func releasedOutputs() map[string]printer.Result {
	local := migrate.FromObject(new(fullObject()))
	local.Name = ""
	submitted := migrate.Migrations{migrate.FromObject(new(fullObject())), migrate.FromObject(new(newObject()))}
	selected := selection.Result{
		Skipped:  []selection.Skipped{{Resource: "bindings", Why: "not stored"}},
		Warnings: []string{"the file also covers *.*"},
	}
	audited := verify.NewOutput(assurance.Report{Judgement: assurance.Judgement{Verdict: verdict.Fine}}, true)
	audited.Audit = fullAudit()
	outputs := map[string]printer.Result{
		"verify-audit": audited,
		"contexts": printer.Clusters{Clusters: []printer.Cluster{
			{Context: "east", Verdict: "Safe", Summary: "Safe to drop the old keys", Result: audited},
			{
				Context:  escapes,
				ExitCode: 3,
				Verdict:  "Unknown",
				Summary:  "the cluster cannot be reached",
				Error:    "the cluster cannot be reached",
			},
		}},
		"migrate":       printer.NewMigrations(selected).With(migrate.Migrations{local}, "kubectl svm migrate --all --resume=saved.json"),
		"migrate-empty": printer.Migrations{}.With(nil, ""),
		"wait":          printer.Migrations{}.With(submitted, "kubectl svm wait secrets-9qd4m"),
		"retry":         printer.Migrations{}.With(submitted[1:], "kubectl svm wait secrets-9qd4m"),
		"status": statuscmd.NewOutput(status.Result{
			CRDs:       append(fullCRDs(), make([]crdcheck.Diagnosis, 6)...),
			Migrations: []svmv1.StorageVersionMigration{fullObject(), newObject()},
			Warnings:   []string{"something could not be read"}, Unlistable: []status.Unlistable{{Resource: "secrets", Error: escapes}},
			Servers: status.Servers{
				Live:     3,
				NotReady: []status.NotReady{{Name: "apiserver-b", Checks: []string{"informer-sync"}}},
				Disagree: true,
				Gap:      "reached 2 of 3",
				Reached: []status.Server{
					{
						Name:           "apiserver-a",
						Encrypts:       true,
						ConfigHash:     "sha256:fedcba9876543210",
						KeysWritten:    []string{"aescbc:k1"},
						KMSKeyIDHashes: []string{"sha256:0123"},
						FailedReloads:  4,
					},
					{Name: "apiserver-b"},
				}},
		}, cmdline.Builder{}.Line),
		"status-empty": statuscmd.NewOutput(status.Result{}, cmdline.Builder{}.Line),
		"inspect":      inspectcmd.NewOutput(fullInspection()),
		"check-keys":   check.NewKeysOutput(fullFileReport(), "kubectl svm migrate --encryption-config next.yaml"),
		"rotate":       rotateOutput(local),
		"verify":       verify.NewOutput(fullVerification(), true),
		"verify-empty": verify.NewOutput(assurance.Report{Judgement: assurance.Judgement{Verdict: verdict.Fine}}, true),
	}
	maps.Copy(outputs, crdOutputs(local))
	return outputs
}

// A field may be added to these files. One that goes, or changes its name, breaks somebody's script.
func TestReleasedOutputIsUnchanged(t *testing.T) {
	for name, r := range releasedOutputs() {
		for format, extension := range map[string]string{"": ".txt", "json": ".json", "yaml": ".yaml"} {
			env, out, _ := fakeEnvironment()
			if err := env.Print(format, r); err != nil {
				t.Fatal(err)
			}
			golden.Expect(t, "output/"+name+extension, out.String())
		}
		env, out, _ := fakeEnvironment()
		env.Verbose = new(true)
		if err := env.Print("", r); err != nil {
			t.Fatal(err)
		}
		golden.Expect(t, "output/"+name+".verbose.txt", out.String())
	}
}

func TestOutputHoldsNoStructOfAnOperation(t *testing.T) {
	allowed := regexp.MustCompile(`/internal/cli/|/pkg/apis/`)
	var visit func(reflect.Type)
	visit = func(kind reflect.Type) {
		switch kind.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(kind.Elem())
		case reflect.Struct:
			if !allowed.MatchString(kind.PkgPath()) {
				t.Errorf("the output holds %s", kind)
			} else if strings.Contains(kind.PkgPath(), "/internal/") {
				for field := range kind.Fields() {
					if field.IsExported() || field.Anonymous { // The others are only for the text.
						visit(field.Type)
					}
				}
			}
		}
	}
	for _, r := range releasedOutputs() {
		visit(reflect.TypeOf(r))
	}
}
