package crdverdict_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

// changesAtOnce is low, since each run lists every resource several times.
const changesAtOnce = 4

// attempt is a subject, and what came of an upgrade or a repair of it.
type attempt struct {
	subject
	dice    dice
	repairs bool
	// retried means that an applier keeps trying the release, and overtaken that it got in.
	retried, overtaken bool
	args               []string
	backup             string
	admission          *mutators

	before     abilities
	uids       []string
	result     harness.Result
	killed     bool
	complaints []string
	err        error
}

// TestChanges runs CRD_CHANGE_SEEDS seeds from FIRST_SEED. Every third that is no set mistake is a repair.
func TestChanges(t *testing.T) {
	t.Parallel()
	counts := map[string]int{}
	for seeds := range slices.Chunk(harness.Seeds(t, "CRD_CHANGE", defaultSeeds), seedsPerCluster) {
		t.Run(fmt.Sprint("from-", seeds[0]), func(t *testing.T) {
			h := harness.New(t, harness.Options{NoAudit: true})
			hooks, admission := startWebhooks(h), startMutators(h)
			var all []*attempt
			for _, seed := range seeds {
				a := &attempt{subject: subject{scenario: newScenario(seed), cluster: h.Cluster, webhooks: hooks}, dice: dice{rand.New(rand.NewPCG(seed, 1))}}
				a.repairs, a.backup, a.admission = a.scenario.repairs(seed), t.TempDir(), admission
				a.retried = a.isRetried(seed)
				all = append(all, a)
			}
			each := func(atOnce int, step func(*attempt, context.Context) error) {
				h.Must(harness.Parallel(t.Context(), len(all), atOnce, func(ctx context.Context, i int) error {
					if all[i].err == nil {
						all[i].err = step(all[i], ctx)
					}
					return nil
				}))
			}
			each(seedsAtOnce, (*attempt).prepare)
			each(changesAtOnce, (*attempt).change)
			h.Must(h.Servers[0].Restart(t.Context()))
			each(seedsAtOnce, (*attempt).findHarm)
			for i, a := range all {
				t.Run(fmt.Sprint("seed-", seeds[i]), func(t *testing.T) { a.judge(t, counts) })
			}
		})
	}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d %s", counts[outcome], outcome)
	}
}

func (a *attempt) prepare(ctx context.Context) (err error) {
	if a.ordinary { // Unlike check's advice to migrate, these commands move whatever names a version.
		a.addHolders(a.dice, a.live().served())
	}
	if a.repairs { // It is the user who takes the versions away here, with whatever names them.
		a.policyNames = ""
	}
	if err := a.playHistory(ctx); err != nil {
		return err
	}
	if a.before, err = a.observe(ctx, a.live()); err != nil {
		return err
	}
	if a.uids, err = a.inEtcd(ctx, anyUID); err != nil {
		return err
	}
	a.args = []string{"--settle-period=0s", "--retry-timeout=10s", "--backup-dir", a.backup}
	if a.dice.oneIn(2) && !a.ordinary {
		a.args = append(a.args, "--allow-field-loss")
	}
	if a.dice.oneIn(2) {
		a.args = append(a.args, "--etcd-servers", a.cluster.EtcdURL)
	}
	if a.repairs {
		return a.loseAVersion(ctx)
	}
	if a.dice.oneIn(3) && a.next.webhook == "" && a.live().webhook == "" && !strings.Contains(a.group, renamingGroup) {
		a.next.renameVersions()
		a.ordinary = a.ordinary && a.policyNames == "*" // Any other rule must be changed first.
	}
	path, err := a.input(ctx, a.next, "next")
	a.args = append([]string{"upgrade", "-f", path}, a.args...)
	return err
}

// loseAVersion does what people do: it trims the list by hand, and applies a release with one new version only.
func (a *attempt) loseAVersion(ctx context.Context) error {
	a.args = append([]string{"repair", a.widgets().Name()}, a.args...)
	bridge := a.live().clone()
	if a.dice.oneIn(2) || bridge.webhook != "" {
		bridge.versions = append(bridge.versions, version{name: "v9", served: true, fields: slices.Clone(allFields), defaults: true})
	} else {
		bridge.versions = append(bridge.versions, version{name: "v9", served: true, fields: allFields[1:]})
	}
	bridge.storage = "v9"
	a.next = release{versions: bridge.versions[len(bridge.versions)-1:], storage: "v9"}
	older, err := a.write(bridge, "older")
	if a.ordinary || a.dice.oneIn(2) {
		a.args = append(a.args, "-f", older)
	}
	a.ordinary = a.ordinary && len(a.next.versions[0].fields) == len(allFields)
	if err == nil {
		err = a.install(ctx, bridge, "bridge")
	}
	if err == nil {
		err = a.trim(ctx, era{release: bridge})
	}
	if err == nil {
		err = a.install(ctx, a.next, "next")
	}
	if err != nil {
		return err
	}
	return harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error {
		if _, err := a.cluster.Snapshot(ctx, a.widgets().GVR("v9")); !strings.Contains(fmt.Sprint(err), "invalid group/version") {
			return fmt.Errorf("the objects are not stranded yet: %w", err)
		}
		return nil
	})
}

func (r *release) renameVersions() {
	r.storage += "0"
	for i := range r.versions {
		r.versions[i].name += "0"
	}
}

var (
	anyUID   = regexp.MustCompile(`"uid":"[^"]+"`)
	anything = regexp.MustCompile(`.+`)
	ourEntry = regexp.MustCompile(`"manager":"svm-controller[^"]*"`)
)

func (a *attempt) inEtcd(ctx context.Context, pattern *regexp.Regexp) (found []string, _ error) {
	stored, err := a.cluster.Etcd.Get(ctx, a.widgets().Prefix(), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	for _, kv := range stored.Kvs {
		found = append(found, pattern.FindAllString(string(kv.Value), -1)...)
	}
	return found, nil
}

func (a *attempt) complain(format string, args ...any) {
	a.complaints = append(a.complaints, fmt.Sprintf(format, args...))
}

// change kills most runs at a random write, and then runs the same command again.
func (a *attempt) change(ctx context.Context) error {
	before, err := a.inEtcd(ctx, anything)
	if err != nil {
		return err
	}
	a.admission.byGroup.Store(a.group, a.mutator)
	defer a.admission.byGroup.Delete(a.group)
	if err := a.tryMutator(ctx); err != nil {
		return err
	}
	if a.retried {
		stop, err := a.startApplier(ctx)
		if err != nil {
			return err
		}
		defer func() { a.overtaken = stop() }()
	}
	if a.result, err = a.cluster.PluginKilledVia(ctx, a.view, pick[int64](a.dice, 1, 1, 2, 2, 3, 4, 5, 6, 99, 99, 99, 99), a.args...); err != nil {
		return err
	}
	if a.killed = a.result.ExitCode < 0; a.killed {
		named := a.result.Stderr
		if a.result, err = a.plugin(ctx, a.args...); err != nil {
			return err
		}
		a.result.Stderr = named + a.result.Stderr
	}
	after, err := a.inEtcd(ctx, anything)
	if !a.killed && strings.Contains(a.result.Stdout, "Nothing was changed") && !slices.Equal(before, after) {
		a.complain("it said that nothing was changed, and wrote objects")
	}
	return err
}

// tryMutator shows that a write would really lose the value, where that is the mistake.
func (a *attempt) tryMutator(ctx context.Context) error {
	if a.mistake == "" || a.mutator != replacesColor {
		return nil
	}
	name := objectNames[0]
	stored, written, err := a.storedAfter(ctx, name, func() error {
		_, err := a.client("v1").Patch(ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		return err
	})
	if !written || slices.Contains(stored, valueOf(name, "color")) {
		a.complain("admission did no harm, so it tests nothing")
	}
	return err
}

func (a *attempt) findHarm(ctx context.Context) error {
	uids, err := a.inEtcd(ctx, anyUID)
	if err != nil {
		return err
	}
	if !slices.Equal(a.uids, uids) {
		a.complain("the uids were %v, and are %v", a.uids, uids)
	}
	if a.result.ExitCode != 0 {
		return a.findLostValues(ctx)
	}
	after, err := a.observe(ctx, a.next)
	if err != nil {
		return err
	}
	for _, harm := range lost(a.before, after, a.live(), a.next) {
		if !a.wasAllowed(harm) {
			a.complaints = append(a.complaints, describe([]ability{harm})...)
		}
	}
	ours, err := a.inEtcd(ctx, ourEntry)
	crd, crdErr := a.cluster.CRD(ctx, a.widgets().Name())
	if err != nil || crdErr != nil {
		return fmt.Errorf("%w, %w", err, crdErr)
	}
	if len(ours) > 0 || !strings.Contains(a.result.Stdout, "Nothing to do") && strings.Contains(fmt.Sprint(crd.ManagedFields), "svm-controller") {
		a.complain("we still own fields: %v, %v", ours, crd.ManagedFields)
	}
	if err := a.installUnforced(ctx, a.next, "later"); err != nil {
		a.complain("the installer cannot apply a later release: %v", err)
	}
	return nil
}

// findLostValues is for a run that failed: whatever could be read before must still be stored, or saved.
func (a *attempt) findLostValues(ctx context.Context) error {
	objects, err := a.inEtcd(ctx, anything)
	var stored []string
	for _, text := range objects {
		stored = append(stored, a.valuesIn([]byte(text))...)
	}
	for had := range a.before {
		if had.does == shows && strings.HasPrefix(had.what, "value-") && !slices.Contains(stored, had.what) && !a.wasAllowed(had) {
			a.complain("%s is gone", had.what)
		}
	}
	return err
}

// wasAllowed reports whether the user accepted a harm by its flag, was told of it, and has the original. A warning alone excuses nothing.
func (a *attempt) wasAllowed(harm ability) bool {
	if !slices.Contains(a.args, "--allow-field-loss") || harm.does == finds || harm.does == denies {
		return false
	}
	var saved []string
	_ = filepath.WalkDir(a.backup, func(path string, _ fs.DirEntry, _ error) error {
		text, _ := os.ReadFile(path) // A folder gives nothing.
		saved = append(saved, a.valuesIn(text)...)
		return nil
	})
	output := a.result.Stdout + a.result.Stderr
	if strings.Contains(output, "would become invalid") && harm.does != shows {
		return slices.ContainsFunc(saved, func(value string) bool { return strings.HasPrefix(value, valueOf(harm.object, "")) })
	}
	named := func(field string) bool {
		return strings.Contains(output, "."+field) || strings.Contains(output, "."+fieldName(a.group, "v2", field))
	}
	if harm.does == accepts { // A manager that still sets a lost field is refused.
		return slices.ContainsFunc(fieldsOf[harm.what], named)
	}
	return named(harm.what[strings.LastIndex(harm.what, "-")+1:]) && slices.Contains(saved, harm.what)
}

func (a *attempt) judge(t *testing.T, counts map[string]int) {
	if a.err != nil {
		t.Fatalf("%v\n%s", a.err, &a.scenario)
	}
	if a.result.ExitCode > 1 || a.result.ExitCode != 0 && a.ordinary {
		a.complain("it must succeed, or refuse with a reason if the change is not an ordinary one")
	}
	if len(a.complaints) > 0 {
		t.Errorf("%s\n%v\n%s\n%s", strings.Join(slices.Compact(slices.Sorted(slices.Values(a.complaints))), "\n"), a.args, a.result, &a.scenario)
	}
	counts[fmt.Sprintf("%s: exit code %d", a.args[0], a.result.ExitCode)]++
	if a.ordinary {
		counts[fmt.Sprintf("%s: ordinary, exit code %d", a.args[0], a.result.ExitCode)]++
	}
	if a.overtaken {
		counts["upgrade: an applier got in"]++
	}
	if a.helm != "" {
		counts[a.args[0]+": installed by Helm"]++
	}
	if a.killed {
		counts[a.args[0]+": killed, and run again"]++
	}
	if a.result.ExitCode != 0 {
		t.Logf("refused: %s", a.result)
	}
}
