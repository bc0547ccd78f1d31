// Package crdverdict_test tests check against reality. Each seed builds a CRD's history and asks about a release.
// Then the release is applied whatever the answer, the server restarts, and everything is read and written.
// It knows the product only as a binary.
package crdverdict_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	defaultSeeds    = 25
	seedsPerCluster = 25
	// seedsAtOnce hides the seconds for which the server holds back a new CRD.
	seedsAtOnce = 16

	plain    = "check -f"
	informed = "check -f --etcd-servers --call-webhook"
)

// TestVerdicts runs CRD_VERDICT_SEEDS seeds from FIRST_SEED.
func TestVerdicts(t *testing.T) {
	t.Parallel()
	counts := map[string]int{}
	for seeds := range slices.Chunk(harness.Seeds(t, "CRD_VERDICT", defaultSeeds), seedsPerCluster) {
		t.Run(fmt.Sprint("from-", seeds[0]), func(t *testing.T) {
			for i, e := range runExperiments(t, seeds) {
				t.Run(fmt.Sprint("seed-", seeds[i]), func(t *testing.T) { e.judge(t, counts) })
			}
		})
	}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d %s", counts[outcome], outcome)
	}
}

// experiment is a subject, what check said about it, and what then happened.
type experiment struct {
	subject
	answers map[string]answer
	advised bool
	// badAdvice has what went wrong when the printed command was run.
	badAdvice []string
	before    abilities
	refused   bool
	harm      []string
	err       error
}

// answer is the documented output of check.
type answer struct {
	harness.Result `json:"-"`
	CRDs           []struct {
		Command  string
		Findings []struct{ Reason, Message string }
	}
}

func runExperiments(t *testing.T, seeds []uint64) (all []*experiment) {
	h := harness.New(t, harness.Options{NoAudit: true})
	hooks := startWebhooks(h)
	for _, seed := range seeds {
		all = append(all, &experiment{subject: subject{scenario: newScenario(seed), cluster: h.Cluster, webhooks: hooks}})
	}
	each := func(step func(*experiment, context.Context) error) {
		var group errgroup.Group
		group.SetLimit(seedsAtOnce)
		for _, e := range all {
			group.Go(func() error {
				if e.err == nil {
					e.err = step(e, t.Context())
				}
				return nil
			})
		}
		h.Must(group.Wait())
	}
	each((*experiment).askAndApply)
	h.Must(h.Servers[0].Restart(t.Context()))
	each((*experiment).findHarm)
	return all
}

func (e *experiment) askAndApply(ctx context.Context) (err error) {
	if err := e.playHistory(ctx); err != nil {
		return err
	}
	if e.before, err = e.observe(ctx, e.live()); err != nil {
		return err
	}
	if err := e.ask(ctx); err != nil {
		return err
	}
	if advice := e.answers[e.follows]; len(advice.CRDs) > 0 && advice.CRDs[0].Command != "" {
		if err := cmp.Or(e.follow(ctx, advice), e.ask(ctx)); err != nil {
			return err
		}
	}
	err = e.install(ctx, e.next, "next")
	if e.refused = apierrors.IsInvalid(err) || errors.Is(err, errHelmFailed); e.refused {
		e.harm, err = []string{err.Error()}, nil
	}
	return err
}

func (e *experiment) ask(ctx context.Context) error {
	path, err := e.input(ctx, e.next, "next")
	if err != nil {
		return err
	}
	e.answers = map[string]answer{}
	for mode, flags := range map[string][]string{plain: nil, informed: {"--etcd-servers", e.cluster.EtcdURL, "--call-webhook"}} {
		var a answer
		if a.Result, err = e.plugin(ctx, append([]string{"check", "-f", path, "-o", "json"}, flags...)...); err != nil {
			return err
		}
		_ = json.Unmarshal([]byte(a.Stdout), &a) // An answer without a CRD fails the seed.
		e.answers[mode] = a
	}
	return nil
}

// follow runs the printed command, which must work, and lose nothing. Where only the webhook could tell, it may refuse.
func (e *experiment) follow(ctx context.Context, advice answer) error {
	report := advice.CRDs[0]
	result, err := e.migrate(ctx, strings.Fields(report.Command)[3:]...)
	if err != nil {
		return err
	}
	e.advised = true
	foreseen := strings.Contains(advice.Stdout, "the migration may drop") && strings.Contains(result.Stdout, "WouldPrune") && !e.ordinary
	if result.ExitCode != 0 && !foreseen {
		e.badAdvice = append(e.badAdvice, result.String())
	}
	after, err := e.observe(ctx, e.live())
	if harm := lost(e.before, after, e.live(), e.live()); len(harm) > 0 {
		e.badAdvice = append(append(e.badAdvice, describe(harm)...), advice.String())
	}
	e.before = after
	return err
}

// hidesRename reports whether the API's views cannot tell a renamed field from one that is dropped, and another that is made up.
func (e *experiment) hidesRename() bool { return e.repeats && strings.Contains(e.group, renamingGroup) }

func (e *experiment) findHarm(ctx context.Context) error {
	if e.refused {
		return nil
	}
	after, err := e.observe(ctx, e.next)
	e.harm = describe(lost(e.before, after, e.live(), e.next))
	return err
}

func (e *experiment) judge(t *testing.T, counts map[string]int) {
	defer func() {
		if t.Failed() {
			t.Log(&e.scenario)
		}
	}()
	if e.err != nil {
		t.Fatal(e.err)
	}
	if !e.before.Has(ability{objectNames[0], shows, "itself", ""}) {
		t.Fatal("nothing could be read even before the release, so no harm would show")
	}
	if e.advised {
		counts["printed commands that were run"]++
	}
	if len(e.badAdvice) > 0 {
		counts["printed commands that failed or did harm"]++
		t.Errorf("the printed command failed, or did harm:\n%s", strings.Join(e.badAdvice, "\n"))
	}
	harmed := len(e.harm) > 0
	if e.mistake != "" {
		counts["mistakes"]++
		if !harmed {
			t.Error("the mistake did no harm, so it tests nothing")
		}
	}
	for mode, a := range e.answers {
		verdict := map[int]string{0: "Fine", 1: "refused", 3: "Unknown"}[a.ExitCode]
		if verdict == "" || len(a.CRDs) != 1 {
			t.Errorf("%s gave no verdict: %s", mode, a.Result)
			continue
		}
		counts[fmt.Sprintf("%s: %s, and %s followed", mode, verdict, cmp.Or(when(harmed, "harm"), "no harm"))]++
		// Only a call can show what a webhook makes of a version that is new.
		mustBeFine := e.ordinary && (mode == informed || e.next.webhook == "" || len(e.next.versions) == len(e.live().versions) && !e.hidesRename())
		switch {
		case verdict == "Fine" && harmed:
			t.Errorf("%s said Fine, but:\n%s", mode, strings.Join(e.harm, "\n"))
		case verdict != "Fine" && mustBeFine:
			t.Errorf("%s did not pass an ordinary upgrade: %s\n%s", mode, a.Result, strings.Join(e.harm, "\n"))
		case verdict != "Fine" && !harmed:
			t.Logf("%s: needlessly %s: %v\n%s", mode, verdict, a.CRDs[0].Findings, &e.scenario)
		case e.ordinary && verdict == "Fine":
			counts[fmt.Sprintf("%s: ordinary upgrades that ended in Fine", mode)]++
		}
	}
	if e.ordinary {
		counts["ordinary upgrades"]++
	}
}
