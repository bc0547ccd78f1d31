package rotate

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// checkReach finds the values that no migration could rewrite, or that verify could not see.
func (r *rotation) checkReach(ctx context.Context) ([]verdict.Finding, error) {
	file := r.parsed[r.state.migrationFile()]
	scope, err := verify.FileScope(ctx, r.cluster.Clients, verify.Options{File: file, Etcd: r.etcd()})
	if err != nil {
		return nil, err
	}
	findings, err := r.checkLists(ctx, file, scope.Subjects)
	if err != nil {
		return nil, err
	}
	findings = append(findings, misspelt(scope)...)
	switch {
	case len(scope.Unreachable) == 0:
		return findings, nil
	case !r.hasEtcd():
		return append(findings, verdict.Finding{
			Verdict: verdict.Unknown,
			Kind:    kindOutOfReach,
			Message: "only etcd can show that no old key is needed for " + list(scope.Unreachable),
			Remedy:  verdict.Remedy{Action: giveEtcd},
		}), nil
	}
	summary, _, err := verify.ReadStored(ctx, r.etcd(), verify.Snapshot{}, file)
	if err != nil {
		return nil, err
	}
	return append(findings, stranded(summary, scope, r.parsed[r.state.last()])...), nil
}

// checkLists finds a watch cache that has outlived a restore of etcd, and so may hide objects.
func (r *rotation) checkLists(ctx context.Context, file *keyconfig.Config, subjects []assurance.Subject) ([]verdict.Finding, error) {
	if r.hasEtcd() { // Then no count rests on a list.
		return nil, nil
	}
	scrape, err := r.cluster.Servers.Scrape(ctx, r.cluster.Clock.Now())
	if err != nil {
		return nil, err
	}
	var findings []verdict.Finding
	for _, subject := range subjects {
		if !file.Covers(subject.Resource.GVR.GroupResource()) || subject.Resource.StorageVersionHash == "" {
			continue
		}
		finding, err := scrape.CheckLists(ctx, subject.Resource.GVR, nil)
		if err != nil {
			return nil, err
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

func misspelt(scope assurance.Scope) (findings []verdict.Finding) {
	for _, unserved := range scope.Unserved {
		if unserved.Nearest == "" {
			continue
		}
		findings = append(findings, verdict.Finding{
			Verdict: verdict.Unknown,
			Kind:    kindOutOfReach,
			Message: fmt.Sprintf("the file names %s, which the API does not serve, and has no rule for %s",
				keyconfig.EntryName(unserved.Entry), unserved.Nearest),
			Remedy: verdict.Remedy{Action: "Correct that entry in a copy of the file, and give the copy as --to"},
		})
	}
	return findings
}

// stranded finds values that need a rewrite, of resources that the API does not serve. The servers rewrite their own records themselves.
func stranded(summary etcd.Summary, scope assurance.Scope, last *keyconfig.Config) (findings []verdict.Finding) {
	served := sets.New[schema.GroupResource]()
	for _, subject := range scope.Subjects {
		served.Insert(catalog.Store(subject.Resource.GVR.GroupResource()))
	}
	for _, set := range summary.Sets {
		getsRewritten := set.Records != "" || served.Has(catalog.Store(set.Resource))
		readers := last.Readers(set.Resource)
		mayStay := set.Key.Is(readers[0]) || set.Key == keyconfig.Plaintext() && slices.Contains(readers, set.Key)
		if getsRewritten || mayStay {
			continue
		}
		findings = append(findings, verdict.Finding{
			Verdict: verdict.Blocked,
			Kind:    kindOutOfReach,
			Message: fmt.Sprintf("%s has values under %s (%d), and the API does not serve it, so no migration can rewrite them",
				set.Name(), set.Key, set.Objects),
			Objects: set.Objects,
			Remedy:  verdict.Remedy{Action: "Install its CRD, or serve its API, for the time of the rotation"},
		})
	}
	return findings
}
