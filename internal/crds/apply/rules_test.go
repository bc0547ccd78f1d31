package apply

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/assurance"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// planOf takes words such as "0:Migrate 3:Apply".
func planOf(name, words string) plan.Plan {
	result := plan.Plan{Name: name, Live: crdtest.CRD("v1:storage")}
	for word := range strings.FieldsSeq(words) {
		stage, action, _ := strings.Cut(word, ":")
		result.Steps = append(result.Steps, plan.Step{Stage: crdtest.Must(strconv.Atoi(stage)), Action: plan.Action(action)})
	}
	return result
}

func TestOrderOfSteps(t *testing.T) {
	for name, c := range map[string]struct{ a, b, want string }{
		"all CRDs before any migration": {"0:Migrate", "0:ApplyBridge 0:Migrate", "b:ApplyBridge | a:Migrate b:Migrate"},
		"a release waits for a bridge":  {"3:Apply", "1:Migrate 3:Apply", "b:Migrate"},
		"a plan keeps its own order":    {"3:Migrate 3:Apply", "3:Apply 3:MoveReferences", "b:Apply | b:MoveReferences | a:Migrate | a:Apply"},
		"values go first":               {"0:ApplyBridge", "0:RemoveValues", "b:RemoveValues | a:ApplyBridge"},
		"one has nothing to do":         {"", "3:Apply", "b:Apply"},
	} {
		_, due := earliestStage([]plan.Plan{planOf("a", c.a), planOf("b", c.b)})
		var rounds []string
		for len(due) > 0 {
			var now []plan.Plan
			now, due = nextSteps(due)
			var steps []string
			for _, p := range now {
				steps = append(steps, p.Name+":"+string(p.Steps[0].Action))
			}
			rounds = append(rounds, strings.Join(steps, " "))
		}
		if got := strings.Join(rounds, " | "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEachFlagAllowsOnlyItsOwnHarm(t *testing.T) {
	var mutation, assume Options
	mutation.Migrate.Template.Mutation = svmv1.MutationAllow
	assume.Migrate.Template.MinAssurance = svmv1.AssuranceAssumed
	byKind := map[verdict.Kind]Options{
		plan.KindPruned:                {AllowFieldLoss: true},
		plan.KindClientsInUse:          {AllowUnsafe: true},
		plan.KindBeingDeleted:          {AllowDeletion: true},
		plan.KindMutated:               mutation,
		assurance.KindServersUnchecked: assume,
	}
	for allowed, options := range byKind {
		for _, kind := range append(slices.Collect(maps.Keys(byKind)), plan.KindNotChecked) {
			finding := plan.Problem{Verdict: verdict.Unsafe, Kind: kind}.Finding()
			if err := options.gate().Pass("go on", finding); (err == nil) != (kind == allowed) {
				t.Errorf("with the flag for %s, %s gives %v", allowed, kind, err)
			}
		}
	}
}

func TestAdmit(t *testing.T) {
	loss := []verdict.Finding{plan.Problem{Verdict: verdict.Unsafe, Kind: plan.KindPruned}.Finding()}
	doubt := []verdict.Finding{{Verdict: verdict.Unknown, Kind: plan.KindNotChecked}}
	for name, c := range map[string]struct {
		loses, obstacles []verdict.Finding
		allow, inPod     bool
		want             string
	}{
		"no harm":                {want: "proceeds"},
		"a loss":                 {loses: loss, want: "refuses"},
		"an allowed loss":        {loses: loss, allow: true, want: "proceeds, and keeps the originals"},
		"with no lasting folder": {loses: loss, allow: true, inPod: true, want: "refuses"},
		"an obstacle":            {obstacles: doubt, allow: true, want: "fails"},
	} {
		p := planOf("widgets", "3:Apply")
		p.Steps[0].Loses = c.loses
		p.Obstacles = c.obstacles
		run := &changer{
			Options:   Options{AllowFieldLoss: c.allow, Note: func(string) {}},
			confirmed: true, // A later stage makes no dry runs.
			crds:      &definitions{known: map[string]*crdmodel.CRD{}},
			folder:    &folder{chosen: !c.inPod, inPod: c.inPod},
		}
		proceed, err := run.admit(t.Context(), []plan.Plan{p})
		var got string
		switch {
		case proceed && run.mayLose.Load():
			got = "proceeds, and keeps the originals"
		case proceed:
			got = "proceeds"
		case errors.As(err, new(migrate.RefusedError)):
			got = "fails"
		case errors.As(err, new(*verdict.Refusal)):
			got = "refuses"
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q: %v", name, got, c.want, err)
		}
	}
}

func TestNeedsOriginals(t *testing.T) {
	for name, c := range map[string]struct {
		steps                          string
		loses, unreadable, saved, want bool
	}{
		"a plain release":       {steps: "3:Apply"},
		"one that loses":        {steps: "3:Apply", loses: true, want: true},
		"the first migration":   {steps: "0:Migrate", want: true},
		"the second":            {steps: "1:Migrate", saved: true},
		"a second that loses":   {steps: "1:Migrate", saved: true, loses: true, want: true},
		"unreadable":            {steps: "0:Migrate", unreadable: true},
		"unreadable, and loses": {steps: "0:Apply", unreadable: true, loses: true, want: true},
	} {
		p := planOf("widgets", c.steps)
		p.Unreadable = c.unreadable
		if c.loses {
			p.Steps[0].Loses = []verdict.Finding{{}}
		}
		if got := needsOriginals(p, c.saved); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestObserve(t *testing.T) {
	with := func(edit func(*crdmodel.CRD)) *crdmodel.CRD {
		crd := crdtest.CRD("v1 v2:storage webhook")
		edit(crd)
		return crd
	}
	plain := with(func(*crdmodel.CRD) {})
	renewed := with(func(crd *crdmodel.CRD) { crd.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("new") })
	for name, c := range map[string]struct {
		before, now *crdmodel.CRD
		want        string
	}{
		"still absent":          {},
		"a new caBundle":        {before: plain, now: renewed},
		"a new label":           {before: plain, now: with(func(crd *crdmodel.CRD) { crd.Labels = map[string]string{"a": "b"} })},
		"a pending deletion":    {before: with(func(crd *crdmodel.CRD) { crd.DeletionTimestamp = &metav1.Time{} })},
		"deleted":               {before: plain, want: "deleted meanwhile"},
		"created":               {now: plain, want: "changed meanwhile"},
		"deleted and recreated": {before: plain, now: with(func(crd *crdmodel.CRD) { crd.UID = "other" }), want: "changed meanwhile"},
		"another spec":          {before: plain, now: crdtest.CRD("v1:storage v2 webhook"), want: "changed meanwhile"},
	} {
		crds := &definitions{known: map[string]*crdmodel.CRD{"widgets": c.before}}
		err := crds.observe("widgets", c.now)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestInstallers(t *testing.T) {
	const (
		group    = `{"f:spec":{"f:group":{}}}`
		versions = `{"f:spec":{"f:versions":{}}}`
	)
	entry := func(manager string, operation metav1.ManagedFieldsOperationType, second int64, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Manager:   manager,
			Operation: operation,
			Time:      new(metav1.Unix(second, 0)),
			FieldsV1:  metav1.NewFieldsV1(fields),
		}
	}
	for name, c := range map[string]struct {
		entries []metav1.ManagedFieldsEntry
		want    string
	}{
		"a client-side apply": {[]metav1.ManagedFieldsEntry{entry("kubectl", "Update", 1, group)}, ""},
		"an injector":         {[]metav1.ManagedFieldsEntry{entry("injector", "Apply", 1, `{"f:spec":{"f:conversion":{}}}`)}, ""},
		"the later of two":    {[]metav1.ManagedFieldsEntry{entry("flux", "Apply", 2, group), entry("helm", "Apply", 1, group)}, "flux" + versions},
	} {
		got := ""
		for _, heir := range installers(append(c.entries, entry(writer.FieldManager, "Update", 3, versions))) {
			got += heir.Manager + string(heir.FieldsV1.GetRawBytes())
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAfterRefusal(t *testing.T) {
	broken := crdtest.CRD("v2:storage=a")
	first := plan.NewRepair(plan.Damage{NeedsRepair: true, LostVersions: []string{"v1"}}, broken, nil).Plan()
	frozen := first.Steps[0].CRD.DeepCopy()
	frozen.Generation++
	second := plan.NewRepair(plan.Damage{NeedsRepair: true}, frozen, nil).Plan()
	for name, c := range map[string]struct {
		first, refused plan.Plan
		writes         int
	}{
		"nothing was changed":            {first: first, refused: first},
		"this run has frozen it":         {first: first, refused: second, writes: 1},
		"an interrupted run had done so": {first: second, refused: second, writes: 1},
	} {
		got := afterRefusal([]plan.Plan{c.first}, []plan.Plan{c.refused})
		if len(got) != c.writes || len(got) > 0 && !plan.SameCRD(got[0], broken) {
			t.Errorf("%s: it writes %v", name, got)
		}
	}
}

func TestWhichCRDsARepairTakes(t *testing.T) {
	gone := crdcheck.Diagnosis{WebhookGone: true}
	deleting := crdcheck.Diagnosis{Stored: crdcheck.Stored{BeingDeleted: true, BuiltInMigrationFailed: true}}
	unlisted := crdcheck.Diagnosis{Stored: crdcheck.Stored{Error: "forbidden"}}
	for name, c := range map[string]struct {
		diagnosis    crdcheck.Diagnosis
		all, changed bool
		want         string
	}{
		"healthy":                     {want: "skips"},
		"a named CRD's webhook":       {diagnosis: gone, want: "plans"},
		"any CRD's webhook":           {diagnosis: gone, all: true, want: "leaves it, and says so"},
		"a pending deletion":          {diagnosis: deleting, want: "plans"},
		"one that this run let go":    {diagnosis: deleting, changed: true, want: "skips"},
		"named, and cannot be listed": {diagnosis: unlisted, want: "fails"},
		"not named, and switched off": {diagnosis: unlisted, all: true, want: "skips"},
	} {
		run := &repair{changer: &changer{Result: Result{Changed: c.changed}}, all: c.all}
		wanted, err := run.wants(c.diagnosis)
		got := "skips"
		switch {
		case err != nil:
			got = "fails"
		case wanted:
			got = "plans"
		case len(run.leftAlone) > 0:
			got = "leaves it, and says so"
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestJudgeMigrations(t *testing.T) {
	for name, c := range map[string]struct {
		phase            svmv1.Phase
		failure, finding string
		allow            bool
		want             string
	}{
		"done":               {phase: svmv1.PhaseSucceeded},
		"unfinished":         {phase: svmv1.PhaseRunning, want: "not every object"},
		"a refused loss":     {phase: svmv1.PhaseFailed, failure: writer.ReasonWouldPrune, want: "--allow-field-loss"},
		"the flag was given": {phase: svmv1.PhaseFailed, failure: writer.ReasonWouldPrune, allow: true, want: "not every object"},
		"no trim":            {phase: svmv1.PhaseSucceeded, finding: writer.ReasonOldVersionInUse, want: "was not trimmed"},
	} {
		var migration migrate.Migration
		migration.Phase = c.phase
		migration.Failures = []svmv1.ObjectReport{{Reason: c.failure}}
		migration.Findings = []svmv1.ObjectReport{{Reason: c.finding}}
		err := judgeMigrations(migrate.Migrations{migration}, c.allow)
		if errors.As(err, new(migrationError)) == (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
