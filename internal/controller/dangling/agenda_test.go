package dangling

import (
	"strings"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func serving(name string, versions ...string) *crdmodel.Definition {
	crd := &crdmodel.Definition{}
	crd.Metadata.Name = name
	for _, version := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, crdmodel.Version{Name: version, Served: true})
	}
	return crd
}

func TestWhenToScan(t *testing.T) {
	type crds = []*crdmodel.Definition
	var (
		both    = crds{serving("a", "v1", "v2"), serving("b", "v1")}
		dropped = crds{serving("a", "v2"), serving("b", "v1")}
		of      = func(mended apply.MendedCRD) apply.Mended {
			return apply.Mended{ByCRD: map[string]apply.MendedCRD{"a": mended}}
		}
		moved   = of(apply.MendedCRD{Children: 1})
		left    = of(apply.MendedCRD{Left: map[references.Holder][]verdict.Finding{{}: nil}})
		missed  = apply.Mended{Missed: []verdict.Finding{{}}}
		pending = apply.Mended{HelmAtWork: []string{"shop/shop"}}
	)
	type step struct {
		after     time.Duration
		installed crds
		helmEnds  bool
		// scans has the CRDs that must be scanned for, and finds what that gives.
		scans string
		finds apply.Mended
	}
	atGeneration := func(name string, generation int64) crds {
		crd := serving(name, "v1")
		crd.Metadata.Generation = generation
		return crds{crd}
	}
	start := step{installed: both, scans: "a b"}
	for name, steps := range map[string][]step{
		"a new version or CRD is no cause": {start, {installed: crds{serving("a", "v1", "v2", "v3"), serving("c", "v1")}}},
		"a change that was not seen": {
			start, {installed: atGeneration("b", 1)}, {installed: atGeneration("b", 2)}, {installed: atGeneration("b", 4), scans: "b"},
			{installed: atGeneration("new", 2), scans: "new"}},
		"a version goes":                 {start, {installed: dropped, scans: "a"}},
		"a move is followed by one look": {start, {installed: dropped, scans: "a", finds: moved}, {}, {after: batchPeriod, scans: "a"}},
		"a client that keeps writing gets a backoff": {
			start, {installed: dropped, scans: "a", finds: moved}, {after: batchPeriod, scans: "a", finds: moved},
			{after: time.Minute}, {after: time.Minute, scans: "a"}},
		"what is left is tried again": {
			start, {installed: dropped, scans: "a", finds: left}, {after: time.Minute, scans: "a", finds: left},
			{after: time.Minute}, {after: time.Minute, scans: "a"}},
		"the version comes back":     {start, {installed: dropped, scans: "a", finds: left}, {installed: both, scans: "a"}},
		"the CRD is deleted":         {start, {installed: dropped, scans: "a", finds: left}, {installed: crds{serving("b", "v1")}}},
		"a partial scan is no proof": {{installed: both, scans: "a b", finds: missed}, {after: time.Minute, scans: "a b"}},
		"Helm is waited for once": {
			start, {installed: dropped, scans: "a", finds: pending}, {after: time.Hour}, {helmEnds: true, scans: "a", finds: pending}},
		"but again for a record that must move": {
			start, {installed: dropped, scans: "a", finds: pending},
			{helmEnds: true, scans: "a", finds: of(apply.MendedCRD{Postponed: []string{"shop/shop"}})}, {helmEnds: true, scans: "a"}},
	} {
		work := newAgenda()
		now := time.Unix(0, 0)
		var installed crds
		for i, step := range steps {
			now = now.Add(step.after)
			if step.installed != nil {
				installed = step.installed
			}
			work.notice(installed)
			if step.helmEnds {
				work.helmHasFinished("shop/shop")
			}
			var scans string
			if work.isDue(now) {
				scans = strings.Join(work.open(), " ")
				work.scanned(step.finds, now, time.Minute)
			}
			if scans != step.scans {
				t.Errorf("%s: step %d scans for %q, want %q", name, i, scans, step.scans)
			}
		}
		if _, busy := work.nextLook(now); busy || len(work.report().Dangling) > 0 || !work.report().Complete {
			t.Errorf("%s: it is not idle at the end: %+v", name, work)
		}
	}
}

func TestAnEventKeepsItsCommandAndStaysText(t *testing.T) {
	hostile := []verdict.Finding{{Verdict: verdict.Unknown, Message: "denied\x1b[2J\n" + strings.Repeat("x", 5000)}}
	crd := strings.Repeat("w", 253)
	result := apply.Mended{Missed: hostile, ByCRD: map[string]apply.MendedCRD{crd: {Left: map[references.Holder][]verdict.Finding{{}: hostile}}}}
	events := eventsOf(crd, result, true, "")
	if len(events) != 2 || len(eventsOf(crd, result, false, "")) != 1 {
		t.Fatalf("got %v", events)
	}
	for _, event := range events {
		if len(event.message) > 1024 || strings.ContainsAny(event.message, "\x1b\n") || !strings.HasSuffix(event.message, "kubectl svm repair "+crd) {
			t.Errorf("got %q", event.message)
		}
	}
}
