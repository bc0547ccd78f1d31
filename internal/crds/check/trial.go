package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	remedyEtcd    = "With --etcd-servers, check goes by what is stored, unless that is encrypted"
	remedyWebhook = "Start the new release's conversion webhook, and add --call-webhook to try it on the objects"
	remedyDryRun  = "Check as a user who may patch these objects, or add --call-webhook"
	remedyBackup  = "The migration fails each object that would lose a field, unchanged. " +
		"With --pruning=Allow it saves those under --backup-dir, and writes them. " +
		"Take such fields out of your manifests: an apply that sets one is refused afterwards"
)

// trial follows one object through the live CRD and through the next, and reports where the next does worse.
type trial struct {
	change     crdmodel.Comparison
	live, next simulate.Server
	// shown is the object in the live CRD's ReadVersion.
	shown *unstructured.Unstructured
}

// run judges one stored form. Each question that it cannot answer is a problem too.
func (t trial) run(ctx context.Context, form simulate.StoredForm) []plan.Problem {
	if t.change.StorageRemoved {
		return nil // No object can stay as it is, or be migrated yet.
	}
	problems := t.needsMigration(form)
	stored := cmp.Or(form.Content, t.shown)
	convertsUnseen := form.Content == nil && !t.change.SameConversion()
	switch {
	case len(problems) > 0, slices.Contains(t.change.RemovedStored, form.Version):
		stored = t.shown // This is what a migration will store.
	case form.Partial && (convertsUnseen || !t.unchanged(form.Version)):
		problem := notChecked(fmt.Sprintf("the release changes how %s is read. "+
			"Objects may be stored in it, and it is not served, so not all of their fields can be seen", form.Version))
		problem.Remedy = remedyEtcd
		problem.NeedsMigration = true
		problems = append(problems, problem)
	}
	if !t.next.Has(simulate.VersionOf(stored)) { // The storage version is not served, and the one that is goes away.
		problem := notChecked("objects cannot be seen in any version that the release keeps")
		problem.Remedy = remedyEtcd
		return append(problems, problem)
	}
	problems = append(problems, answer(t.unreadable(ctx, stored))...)
	problems = append(problems, answer(t.blindSpots(ctx, stored))...)
	for _, version := range t.next.ServedVersions() {
		if !t.sameRoute(stored, version) {
			problems = append(problems, answer(t.lostOnWrite(ctx, stored, version))...)
			problems = append(problems, answer(t.invalid(ctx, stored, version))...)
		}
		problems = append(problems, answer(t.failingApplies(ctx, stored, version))...)
	}
	return problems
}

// answer turns the error of a question into one more problem.
func answer(problems []plan.Problem, err error) []plan.Problem {
	switch {
	case errors.Is(err, simulate.ErrNotTried):
		return append(problems, webhookNotTried(err.Error()+", so what becomes of the objects there was not seen"))
	case err != nil:
		problem := notChecked(apierror.Message(err))
		problem.WebhookUnreachable = errors.Is(err, simulate.ErrUnreachable)
		return append(problems, problem)
	}
	return problems
}

func webhookNotTried(message string) plan.Problem {
	return plan.Problem{Verdict: verdict.Unknown, Kind: plan.KindWebhookNotTried, Message: message, Remedy: remedyWebhook}
}

func pruned(message string) plan.Problem {
	return plan.Problem{Verdict: verdict.Unsafe, Kind: plan.KindPruned, Message: message}
}

func becomesInvalid(refusal simulate.Refusal) plan.Problem {
	return plan.Problem{
		Verdict:     verdict.Unsafe,
		Kind:        plan.KindInvalid,
		Message:     "would become invalid and can refuse writes: " + refusal.Text,
		WrongTypeAt: refusal.WrongTypeAt,
	}
}

// unchanged reports whether the release keeps the schemas of all these versions.
func (t trial) unchanged(versions ...string) bool {
	return !slices.ContainsFunc(versions, func(version string) bool { return !slices.Contains(t.change.SameSchema, version) })
}

// sameRoute reports whether a read and a write through a version do just what they did before.
func (t trial) sameRoute(stored *unstructured.Unstructured, version string) bool {
	storedIn := simulate.VersionOf(stored)
	storage := t.next.Storage().Name
	converts := version != storedIn || version != storage
	if converts && !t.change.SameConversion() {
		return false
	}
	return t.live.Serves(version) && storage == t.live.Storage().Name && t.unchanged(storedIn, version, storage)
}

func (t trial) needsMigration(form simulate.StoredForm) []plan.Problem {
	blocked := plan.Problem{Verdict: verdict.Blocked, NeedsMigration: true}
	inStorageVersion := form.Version == t.live.Storage().Name || form.Version == t.next.Storage().Name
	switch {
	case slices.Contains(t.change.RemovedStored, form.Version): // That is said of the CRD as a whole.
		return nil
	case !t.next.Has(form.Version) && form.Certain:
		blocked.Kind = plan.KindStoredVersionRemoved
		blocked.Message = fmt.Sprintf("the new CRD drops %s, in which etcd holds objects although status.storedVersions does not list it. "+
			"They would become unreadable", form.Version)
	case !t.next.Has(form.Version):
		blocked.Kind = plan.KindStoredVersionRemoved
		blocked.Message = fmt.Sprintf("the new CRD drops %s, in which objects may be stored: "+
			"Kubernetes' own migrator failed, and trimmed status.storedVersions all the same", form.Version)
	case t.change.WebhookRemoved && !inStorageVersion:
		blocked.Kind = plan.KindConversionRemoved
		blocked.Message = "the conversion webhook is removed while objects may be stored in " + form.Version
	default:
		return nil
	}
	return []plan.Problem{blocked}
}

// blindSpots finds the values that a version shows or stores today, and would not.
func (t trial) blindSpots(ctx context.Context, stored *unstructured.Unstructured) ([]plan.Problem, error) {
	storedIn := simulate.VersionOf(stored)
	var problems []plan.Problem
	for _, version := range t.change.Shared {
		usedNext := t.next.Serves(version) || version == t.next.Storage().Name
		matters := version == storedIn || t.live.Serves(version) && usedNext
		readAsBefore := t.change.SameConversion() && t.unchanged(storedIn, version)
		if !matters || readAsBefore {
			continue
		}
		before, err := t.live.Through(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		after, err := t.next.Read(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		for _, name := range simulate.Missing(before, after).Names() {
			problems = append(problems, t.loss(name))
		}
	}
	return problems, nil
}

// unreadable finds the stored values that some served version shows today, and none would.
func (t trial) unreadable(ctx context.Context, stored *unstructured.Unstructured) ([]plan.Problem, error) {
	changes := func(version string) bool { return !t.next.Serves(version) || !t.sameRoute(stored, version) }
	if !slices.ContainsFunc(t.live.ServedVersions(), changes) {
		return nil, nil
	}
	if t.next.ReadVersion() == "" {
		problem := pruned("the new CRD serves no version, so objects could not be read")
		problem.Unmendable = true
		return []plan.Problem{problem}, nil
	}
	after, err := t.next.LostByAll(ctx, stored)
	if len(after) == 0 {
		return nil, err
	}
	before, _ := t.live.LostByAll(ctx, stored) // If this fails, every loss counts as new.
	return t.newLosses(before, after), nil
}

// lostOnWrite finds the stored values that a write through a version would erase, and does not today.
func (t trial) lostOnWrite(ctx context.Context, stored *unstructured.Unstructured, version string) ([]plan.Problem, error) {
	after, err := t.next.Lost(ctx, stored, version, t.next.Storage().Name)
	if len(after) == 0 {
		return nil, err
	}
	// If these fail, every loss counts as new.
	before, _ := t.live.LostByAll(ctx, stored, t.live.Storage().Name)
	if t.live.Serves(version) {
		before, _ = t.live.Lost(ctx, stored, version, t.live.Storage().Name)
	}
	return t.newLosses(before, after), nil
}

// lostOnWayBack finds the values that reach the next storage version, and that the running webhook does not bring back.
func (t trial) lostOnWayBack(there, back *unstructured.Unstructured) []plan.Problem {
	storage := simulate.VersionOf(there)
	if simulate.VersionOf(back) == "" {
		problem := webhookNotTried(fmt.Sprintf("a dry run of a patch was refused, "+
			"so what the conversion webhook makes of objects that are stored in %s was not seen", storage))
		problem.Remedy = remedyDryRun
		return []plan.Problem{problem}
	}
	lostOnWayThere := simulate.Unaccounted(t.shown, there)
	var problems []plan.Problem
	for _, name := range simulate.Unaccounted(t.shown, back).Without(lostOnWayThere).Names() {
		problems = append(problems, pruned(fmt.Sprintf("%s does not come back from %s in a dry run, and would be lost", name, storage)))
	}
	return problems
}

func (t trial) newLosses(before, after simulate.LostFields) []plan.Problem {
	if !t.live.Replays() || t.next.Replays() { // A guess does not excuse a certain loss.
		after = after.Without(before)
	}
	var problems []plan.Problem
	for _, name := range after.Names() {
		problem := t.loss(name)
		if t.next.Replays() {
			problem = webhookNotTried(name + " may be lost: its value is not found in every version that it must pass through")
		}
		problems = append(problems, problem)
	}
	return problems
}

func (t trial) loss(name string) plan.Problem {
	switch {
	case t.change.WebhookRemoved:
		return pruned(name + " would be lost: without the conversion webhook, only fields that the versions have in common are kept")
	case t.next.ConvertsByWebhook() && !t.next.Replays():
		return pruned(name + " does not come back from the new release's schemas and conversion webhook, and would be lost")
	}
	return pruned(name + " is not in the new schema of every version that serves or stores it, and would be lost")
}

// invalid finds the reasons why a version would refuse the object, and does not today.
func (t trial) invalid(ctx context.Context, stored *unstructured.Unstructured, version string) ([]plan.Problem, error) {
	refusals := func(server simulate.Server, version string) (sets.Set[simulate.Refusal], error) {
		view, err := server.Read(ctx, stored, version)
		if err != nil {
			return nil, err
		}
		return server.Refusals(ctx, view), nil
	}
	after, err := refusals(t.next, version)
	if len(after) == 0 {
		return nil, err
	}
	if !t.live.Serves(version) {
		version = t.live.ReadVersion()
	}
	before, _ := refusals(t.live, version) // If this fails, every refusal counts as new.
	var problems []plan.Problem
	for refusal := range after.Difference(before) {
		problems = append(problems, becomesInvalid(refusal))
	}
	return problems, nil
}

// migrate finds the fields that a migration under the live CRD would drop.
func (t trial) migrate(ctx context.Context, form simulate.StoredForm) []plan.Problem {
	storage := t.live.Storage().Name
	if form.Version == storage && !form.Certain {
		return nil
	}
	var problems []plan.Problem
	if form.Partial {
		problems = append(problems, plan.Problem{
			Verdict: verdict.Fine,
			Kind:    plan.KindNotChecked,
			Message: fmt.Sprintf("%s is not served, so the migration may drop fields of it that cannot be seen", form.Version),
			Remedy:  remedyBackup,
		})
	}
	if form.Content == nil {
		return problems
	}
	lost, _ := t.live.Lost(ctx, form.Content, storage) // It fails only where no migration is advised.
	for _, name := range lost.Names() {
		problem := plan.Problem{
			Verdict: verdict.Fine,
			Kind:    plan.KindPruned,
			Message: fmt.Sprintf("the migration drops %s, which %s lacks", name, storage),
			Remedy:  remedyBackup,
		}
		if t.live.Replays() {
			problem.Guessed = true
			problem.Message = fmt.Sprintf("the migration may drop %s, whose value is not found in %s", name, storage)
		}
		problems = append(problems, problem)
	}
	return problems
}
