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
	remedyEtcd            = "With --etcd-servers, check goes by what is stored, unless that is encrypted"
	remedyWebhook         = "Start the new release's conversion webhook, and add --call-webhook to try it on the objects"
	remedyStartNewWebhook = "The webhook must run, and know the release's versions"
	remedyDryRun          = "Check as a user who may patch these objects, or add --call-webhook"
	remedyBackup          = "The migration fails each object that would lose a field, unchanged. " +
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
		if errors.Is(err, simulate.ErrUnreachable) || errors.Is(err, simulate.ErrNotConverted) {
			problem.Remedy = remedyStartNewWebhook
		}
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

func becomesInvalid(refusal simulate.Refusal, version string) plan.Problem {
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindInvalid,
		Message: fmt.Sprintf("objects would become invalid in %s and can refuse writes: %s", version, refusal.Text),
		Subject: refusal.Text,
	}
	if refusal.WrongType {
		problem.WrongTypeAt = refusal.Field
	}
	if refusal.Required {
		problem.RequiredAt = refusal.Field
		problem.Field = refusal.Field
		problem.Message = fmt.Sprintf("objects that lack %s would become invalid in %s and can refuse writes", refusal.Field, version)
	}
	return problem
}

// oncePerSubject keeps the first event that harms a field, since the later ones follow from it.
func oncePerSubject(problems []plan.Problem) []plan.Problem {
	told := sets.New[string]()
	return slices.DeleteFunc(problems, func(problem plan.Problem) bool {
		subject := string(problem.Kind) + " " + problem.Subject
		repeats := problem.Subject != "" && told.Has(subject)
		told.Insert(subject)
		return repeats
	})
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
	today := version
	if !t.live.Serves(version) {
		today = t.live.ReadVersion()
	}
	before, _ := refusals(t.live, today) // If this fails, every refusal counts as new.
	var problems []plan.Problem
	for refusal := range after.Difference(before) {
		problems = append(problems, becomesInvalid(refusal, version))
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
			Field:   name,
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
