package request

import (
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func TestFromSpecKeepsEveryDemand(t *testing.T) {
	got := FromSpec(svmv1.StorageVersionMigrationSpec{
		Resource:      svmv1.Resource{Group: "example.com", Version: "v2", Resource: "widgets"},
		Namespaces:    []string{"a"},
		DryRun:        true,
		MaxQPS:        7,
		Pace:          "Gentle",
		ManagedFields: "Keep",
		Mutation:      "Refuse",
		Pruning:       "Allow",
		Subresource:   "status",
		MinAssurance:  "Verified",
		Encryption:    &svmv1.Encryption{KeyName: "k2"},
	})
	if qps := got.MaxQPS(); qps != 7 {
		t.Errorf("MaxQPS is %v", qps)
	}
	got.MaxQPS = nil
	want := migrator.Request{
		Resource:      schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "widgets"},
		Namespaces:    []string{"a"},
		DryRun:        true,
		Pace:          "Gentle",
		ManagedFields: "Keep",
		Mutation:      "Refuse",
		Pruning:       "Allow",
		Subresource:   "status",
		MinAssurance:  "Verified",
		Encryption:    migrator.Encryption{KeyName: "k2"},
	}
	if !reflect.DeepEqual(want, got) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCopyStatus(t *testing.T) {
	type status = svmv1.StorageVersionMigrationStatus
	end := metav1.NewTime(time.Unix(100, 0))
	for name, test := range map[string]struct {
		to   status
		from migrator.Status
		want status
	}{
		"progress counts what has an outcome": {
			from: migrator.Status{Watermark: "42", Counts: migrator.Counts{Total: 9, Rewritten: 3, Failed: 1, Pruned: 2}},
			want: status{ResourceVersion: "42", Counts: svmv1.Counts{Total: 9, Rewritten: 3, Failed: 1, Pruned: 2}, Progress: "4/9"},
		},
		"failures and findings stay apart": {
			from: migrator.Status{Failures: []migrator.ObjectReport{{Name: "a"}}, Findings: []migrator.ObjectReport{{Name: "b"}}},
			want: status{Failures: []svmv1.ObjectReport{{Name: "a"}}, Findings: []svmv1.ObjectReport{{Name: "b"}}, Progress: "0/0"},
		},
		"a fresh start keeps the backup and the phase, and nothing of the old run": {
			to:   status{Phase: svmv1.PhaseRunning, Backup: "saved", Checkpoint: "old", Assurance: "Agreed", EstimatedCompletionTime: &end},
			want: status{Phase: svmv1.PhaseRunning, Backup: "saved", Progress: "0/0"},
		},
		"a time is rounded as the API server would store it": {
			from: migrator.Status{EstimatedCompletion: end.Add(time.Second / 2)},
			want: status{EstimatedCompletionTime: &end, Progress: "0/0"},
		},
	} {
		CopyStatus(&test.to, test.from)
		if diff := cmp.Diff(test.want, test.to); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}
