package proof

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/census"
	"github.com/svm-controller/svm-controller/internal/encryptionconfig"
)

// Scope is what to verify.
type Scope struct {
	Subjects []Subject
	// File is set when the question is about a whole EncryptionConfiguration.
	// Unreachable then describes what it covers beyond the Subjects.
	File        *encryptionconfig.Config
	Unreachable []string
}

// EncryptedResources returns the resources that the API servers have been seen to encrypt.
func (p *Prover) EncryptedResources(ctx context.Context) ([]string, error) {
	survey, err := p.survey(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	return survey.Encryption().Resources, nil
}

// Verify says, without writing, whether anything still needs an old key or version.
// It calls starting before it counts each resource.
func (p *Prover) Verify(ctx context.Context, scope Scope, starting func(Subject)) (*Report, error) {
	first, err := p.survey(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	r := &Report{Judgement: Judgement{Verdict: Safe}, Method: "api", Resources: []Finding{}}
	if p.etcd != nil {
		r.Method = "etcd"
		if err := p.etcd.Check(ctx, first.Servers[0].Metadata); err != nil {
			r.objectf(Unknown, "%v", err) // Once, rather than after a timeout for each resource.
			return r, ctx.Err()
		}
	}
	var dirs []string
	for _, s := range scope.Subjects {
		starting(s)
		finding, dir := p.examine(ctx, s, r)
		r.Resources, dirs = append(r.Resources, finding), append(dirs, dir)
	}
	last, err := p.fleet.Survey(ctx, p.clock.Now())
	if err != nil {
		return nil, err
	}
	for i, s := range scope.Subjects {
		if s.Expect.hasKey() && !last.Blind {
			r.judgeWriters(&r.Resources[i].Judgement, s, first, last)
		}
		r.lower(r.Resources[i].Verdict)
	}
	r.judgeServers(first, last)
	if p.etcd == nil {
		r.judgeUnlisted(scope, last)
	} else {
		p.examineElsewhere(ctx, r, scope, last, dirs)
	}
	return r, ctx.Err()
}

// examine counts one resource. With etcd it also returns the directory that it read.
func (p *Prover) examine(ctx context.Context, s Subject, r *Report) (finding Finding, dir string) {
	finding = Finding{Resource: s.Resource.String(), Judgement: Judgement{Verdict: Safe}, Stored: []Stored{}}
	f, err := p.gather(ctx, s, time.Time{})
	if err != nil {
		finding.objectf(Unknown, "%v", err)
		return finding, ""
	}
	var count census.Count
	query := s.query(withCurrentID(s.Expect.key(), f.survey), f.versionHash())
	if p.etcd == nil {
		count, err = census.ThroughAPI(ctx, f.survey, query)
	} else {
		count, dir, err = p.etcd.Count(ctx, f.survey.Servers[0].Metadata, query)
		if dispute := f.versionDispute(); dispute != "" {
			finding.objectf(Unsafe, "%s", dispute)
		}
	}
	if err != nil {
		finding.objectf(Unknown, "%v", err)
	}
	finding.record(count, query)
	switch {
	case count.VersionUnseen > 0 && !s.Expect.hasKey():
		finding.objectf(Unknown, "the stored version of %d objects cannot be seen: they are encrypted, or the storage version is not served", count.VersionUnseen)
	case count.VersionUnseen > 0 && p.etcd != nil:
		r.warnf("Encryption hides storage versions, so for encrypted objects this verdict is about keys only.")
	}
	return finding, dir
}

// examineElsewhere looks for encrypted values in the rest of etcd.
func (p *Prover) examineElsewhere(ctx context.Context, r *Report, scope Scope, survey *apiservers.Survey, dirs []string) {
	if !slices.ContainsFunc(scope.Subjects, func(s Subject) bool { return s.Expect.hasKey() }) && scope.File == nil {
		return
	}
	found, err := p.etcd.Elsewhere(ctx, survey.Servers[0].Metadata, dirs)
	if err != nil {
		r.objectf(Unknown, "the rest of etcd could not be searched: %v", err)
	}
	wanted := scope.keysAllowedElsewhere()
	for _, key := range slices.SortedFunc(maps.Keys(found), func(a, b apiservers.Key) int { return cmp.Compare(a.String(), b.String()) }) {
		paths := found[key]
		switch {
		case slices.ContainsFunc(wanted, func(want apiservers.Key) bool { return key.Is(withCurrentID(want, survey)) }):
		case scope.File != nil:
			r.objectf(Unsafe, "other values in etcd are under %s: %d", key, len(paths))
			r.StalePaths = append(r.StalePaths, paths...)
		default:
			r.warnf("Not covered by this verdict: %d other values in etcd are under %s, such as %s. %s", len(paths), key, paths[0], checkEverything)
		}
	}
}

const checkEverything = "Use --encryption-config to check all that a key covers."

func (s Scope) keysAllowedElsewhere() (keys []apiservers.Key) {
	switch {
	case s.File == nil:
		for _, subject := range s.Subjects {
			keys = append(keys, subject.Expect.key())
		}
	case len(s.Unreachable) > 0:
		keys = s.File.WriteKeys()
	}
	return keys
}

// judgeUnlisted names what a count through the API has left out.
func (r *Report) judgeUnlisted(scope Scope, survey *apiservers.Survey) {
	if len(scope.Unreachable) > 0 {
		r.objectf(Unknown, "only --etcd-servers can check %s", strings.Join(scope.Unreachable, "; "))
	}
	others := slices.DeleteFunc(survey.Encryption().Resources, func(name string) bool {
		return slices.ContainsFunc(scope.Subjects, func(s Subject) bool { return slices.Contains(apiservers.Labels(s.Resource), name) })
	})
	if len(others) > 0 && scope.File == nil {
		r.warnf("Not covered by this verdict: the API servers also encrypt %s. %s", strings.Join(others, ", "), checkEverything)
	} else if len(others) > 0 && len(scope.Unreachable) == 0 {
		r.warnf("The API servers have also encrypted %s, which the API does not serve now. Only --etcd-servers can check what is left.", strings.Join(others, ", "))
	}
}
