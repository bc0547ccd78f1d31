package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	remedyEtcd    = "With --etcd-servers, check goes by what is stored, unless that is encrypted"
	remedyWebhook = "Start the new release's conversion webhook, and add --call-webhook to try it on the objects"
	remedyDryRun  = "Check as a user who may patch these objects, or add --call-webhook"
	remedyBackup  = "The migration fails each object that would lose a field, unchanged. With --pruning=Allow it saves those under --backup-dir, and writes them. " +
		"Take such fields out of your manifests: an apply that sets one is refused afterwards"
)

// trial follows one object through the live CRD and through the next, and reports where the next does worse.
type trial struct {
	change     crdmodel.Comparison
	live, next release
	// shown is the object in the live CRD's ReadVersion.
	shown *unstructured.Unstructured
}

// run judges one stored form. Each question that it cannot answer is a problem too.
func (t trial) run(ctx context.Context, form storedForm) []problem {
	problems := t.needsMigration(form)
	stored := form.content
	switch {
	case t.change.StorageRemoved:
		return nil // No object can stay as it is, or be migrated yet.
	case len(problems) > 0, slices.Contains(t.change.RemovedStored, form.version):
		stored = t.shown // This is what a migration will store.
	case form.partial && (!t.unchanged(form.version) || !t.change.SameConversion() && stored == nil):
		problems = append(problems, problem{
			verdict: verdict.Unknown, reason: ReasonNotChecked, migrate: true, remedy: remedyEtcd,
			message: fmt.Sprintf("the release changes how %s is read. Objects may be stored in it, and it is not served, so not all of their fields can be seen", form.version),
		})
	}
	if stored == nil {
		stored = t.shown
	}
	if !t.next.Has(versionOf(stored)) { // The storage version is not served, and the one that is goes away.
		return append(problems, problem{verdict: verdict.Unknown, reason: ReasonNotChecked, remedy: remedyEtcd, message: "objects cannot be seen in any version that the release keeps"})
	}
	for _, question := range []func(context.Context, *unstructured.Unstructured) ([]problem, error){t.unreadable, t.blindSpots} {
		problems = append(problems, answer(question(ctx, stored))...)
	}
	for _, version := range t.next.ServedVersions() {
		if !t.sameRoute(stored, version) {
			problems = append(problems, answer(t.lostOnWrite(ctx, stored, version))...)
			problems = append(problems, answer(t.invalid(ctx, stored, version))...)
		}
		problems = append(problems, answer(t.failingApplies(ctx, stored, version))...)
	}
	return problems
}

func answer(problems []problem, err error) []problem {
	switch {
	case errors.Is(err, errNotTried):
		return append(problems, problem{verdict: verdict.Unknown, reason: ReasonWebhookNotTried, remedy: remedyWebhook, message: err.Error() + ", so what becomes of the objects there was not seen"})
	case err != nil:
		return append(problems, problem{verdict: verdict.Unknown, reason: ReasonNotChecked, message: apierror.Message(err), webhookUnreachable: errors.Is(err, errUnreachable)})
	}
	return problems
}

func (t trial) unchanged(versions ...string) bool {
	return !slices.ContainsFunc(versions, func(version string) bool { return !slices.Contains(t.change.SameSchema, version) })
}

// sameRoute reports whether a read and a write through a version do just what they did before.
func (t trial) sameRoute(stored *unstructured.Unstructured, version string) bool {
	storage := t.next.Storage().Name
	converts := version != versionOf(stored) || version != storage
	return t.live.Serves(version) && storage == t.live.Storage().Name && t.unchanged(versionOf(stored), version, storage) &&
		(t.change.SameConversion() || !converts)
}

func (t trial) needsMigration(form storedForm) []problem {
	blocked := problem{verdict: verdict.Blocked, migrate: true}
	switch {
	case slices.Contains(t.change.RemovedStored, form.version): // That is said of the CRD as a whole.
		return nil
	case !t.next.Has(form.version) && form.certain:
		blocked.reason = ReasonStoredVersionRemoved
		blocked.message = fmt.Sprintf("the new CRD drops %s, in which etcd holds objects although status.storedVersions does not list it. They would become unreadable", form.version)
	case !t.next.Has(form.version):
		blocked.reason = ReasonStoredVersionRemoved
		blocked.message = fmt.Sprintf("the new CRD drops %s, in which objects may be stored: Kubernetes' own migrator failed, and trimmed status.storedVersions all the same", form.version)
	case t.change.WebhookRemoved && form.version != t.live.Storage().Name && form.version != t.next.Storage().Name:
		blocked.reason, blocked.message = ReasonConversionRemoved, "the conversion webhook is removed while objects may be stored in "+form.version
	default:
		return nil
	}
	return []problem{blocked}
}

// blindSpots finds the values that a version shows or stores today, and would not.
func (t trial) blindSpots(ctx context.Context, stored *unstructured.Unstructured) (problems []problem, _ error) {
	for _, version := range t.change.Shared {
		inUse := t.live.Serves(version) && (t.next.Serves(version) || version == t.next.Storage().Name)
		if !inUse && version != versionOf(stored) || t.change.SameConversion() && t.unchanged(versionOf(stored), version) {
			continue
		}
		before, err := t.live.through(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		after, err := t.next.read(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		for _, name := range missing(before, after).names() {
			problems = append(problems, t.loss(name))
		}
	}
	return problems, nil
}

// unreadable finds the stored values that some served version shows today, and none would.
func (t trial) unreadable(ctx context.Context, stored *unstructured.Unstructured) ([]problem, error) {
	if !slices.ContainsFunc(t.live.ServedVersions(), func(version string) bool { return !t.next.Serves(version) || !t.sameRoute(stored, version) }) {
		return nil, nil
	}
	if t.next.ReadVersion() == "" {
		return []problem{{verdict: verdict.Unsafe, reason: ReasonPruned, unmendable: true, message: "the new CRD serves no version, so objects could not be read"}}, nil
	}
	after, err := t.next.lostByAll(ctx, stored)
	if len(after) == 0 {
		return nil, err
	}
	before, _ := t.live.lostByAll(ctx, stored) // What cannot be seen excuses nothing.
	return t.newLosses(before, after), nil
}

// lostOnWrite finds the stored values that a write through a version would erase, and does not today.
func (t trial) lostOnWrite(ctx context.Context, stored *unstructured.Unstructured, version string) ([]problem, error) {
	after, err := t.next.lost(ctx, stored, version, t.next.Storage().Name)
	if len(after) == 0 {
		return nil, err
	}
	before, _ := t.live.lostByAll(ctx, stored, t.live.Storage().Name)
	if t.live.Serves(version) {
		before, _ = t.live.lost(ctx, stored, version, t.live.Storage().Name)
	}
	return t.newLosses(before, after), nil
}

// lostOnWayBack finds the values that reach the next storage version, and that the running webhook does not bring back.
func (t trial) lostOnWayBack(there, back *unstructured.Unstructured) (problems []problem) {
	if versionOf(back) == "" {
		return []problem{{
			verdict: verdict.Unknown, reason: ReasonWebhookNotTried, remedy: remedyDryRun,
			message: fmt.Sprintf("a dry run of a patch was refused, so what the conversion webhook makes of objects that are stored in %s was not seen", versionOf(there)),
		}}
	}
	for _, name := range unaccounted(t.shown, back).without(unaccounted(t.shown, there)).names() {
		problems = append(problems, problem{verdict: verdict.Unsafe, reason: ReasonPruned, message: fmt.Sprintf("%s does not come back from %s in a dry run, and would be lost", name, versionOf(there))})
	}
	return problems
}

func (t trial) newLosses(before, after lostFields) (problems []problem) {
	if !t.live.replays || t.next.replays { // A guess does not excuse a certain loss.
		after = after.without(before)
	}
	for _, name := range after.names() {
		p := t.loss(name)
		if t.next.replays {
			p = problem{verdict: verdict.Unknown, reason: ReasonWebhookNotTried, remedy: remedyWebhook, message: name + " may be lost: its value is not found in every version that it must pass through"}
		}
		problems = append(problems, p)
	}
	return problems
}

func (t trial) loss(name string) problem {
	cause := " is not in the new schema of every version that serves or stores it, and would be lost"
	if t.change.WebhookRemoved {
		cause = " would be lost: without the conversion webhook, only fields that the versions have in common are kept"
	} else if t.next.ConvertsByWebhook() && !t.next.replays {
		cause = " does not come back from the new release's schemas and conversion webhook, and would be lost"
	}
	return problem{verdict: verdict.Unsafe, reason: ReasonPruned, message: name + cause}
}

// invalid finds the reasons why a version would refuse the object, and does not today.
func (t trial) invalid(ctx context.Context, stored *unstructured.Unstructured, version string) (problems []problem, _ error) {
	refusals := func(r release, version string) (sets.Set[refusal], error) {
		view, err := r.read(ctx, stored, version)
		if err != nil {
			return nil, err
		}
		return r.schemaRefusals(ctx, view), nil
	}
	after, err := refusals(t.next, version)
	if len(after) == 0 {
		return nil, err
	}
	if !t.live.Serves(version) {
		version = t.live.ReadVersion()
	}
	before, _ := refusals(t.live, version)
	for reason := range after.Difference(before) {
		problems = append(problems, reason.problem())
	}
	return problems, nil
}

// migrate finds the fields that a migration under the live CRD would drop.
func (t trial) migrate(ctx context.Context, form storedForm) (problems []problem) {
	storage := t.live.Storage().Name
	if form.version == storage && !form.certain {
		return nil
	}
	if form.partial {
		problems = append(problems, problem{verdict: verdict.Fine, reason: ReasonNotChecked, remedy: remedyBackup,
			message: fmt.Sprintf("%s is not served, so the migration may drop fields of it that cannot be seen", form.version)})
	}
	if form.content == nil {
		return problems
	}
	lost, _ := t.live.lost(ctx, form.content, storage) // It fails only where no migration is advised.
	for _, name := range lost.names() {
		p := problem{verdict: verdict.Fine, reason: ReasonPruned, remedy: remedyBackup, message: fmt.Sprintf("the migration drops %s, which %s lacks", name, storage)}
		if t.live.replays {
			p.guessed = true
			p.message = fmt.Sprintf("the migration may drop %s, whose value is not found in %s", name, storage)
		}
		problems = append(problems, p)
	}
	return problems
}
