package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const historiesPerCluster = 10

// What the first new version does to spec.color.
const keepsColor, renamesColor, dropsColor = "keeps the field", "renames the field", "drops the field"

// The installers of the CRD.
const byHelm, byApply, byForce = "Helm", "server-side apply", "kubectl apply --force"

// history is one operator's releases, which are installed in order with no plugin.
type history struct {
	helm
	change, installer string
	// patient means that each release is followed by time for the controller. Otherwise the next comes at once.
	patient bool
	// releases are in the words of app.crd.
	releases []string
	webhook  *harness.ConversionWebhook
	before   harness.Snapshot
	// size is the last that the busy client was told had been written.
	size int
}

func drawHistory(a app, seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &history{
		helm:      helm{a, harness.HelmVersions[random.IntN(2)], []string{"secret", "configmap"}[random.IntN(2)]},
		change:    []string{keepsColor, renamesColor, keepsColor, dropsColor, keepsColor}[seed%5],
		installer: []string{byHelm, byApply, byForce}[seed%3],
		patient:   seed%4 != 0,
	}
	fields := map[string]string{renamesColor: "=size,shade", dropsColor: "=size"}[h.change]
	old, oldFields := "v1", ""
	for _, next := range []string{"v2", "v3"}[:1+random.IntN(2)] {
		if random.IntN(3) == 0 {
			h.releases = append(h.releases, old+"*"+oldFields+" "+next+fields)
		}
		h.releases = append(h.releases, old+oldFields+" "+next+"*"+fields)
		if random.IntN(2) == 0 {
			h.releases = append(h.releases, old+"-"+oldFields+" "+next+"*"+fields)
		}
		h.releases = append(h.releases, next+"*"+fields)
		old, oldFields = next, fields
	}
	if h.change == renamesColor {
		h.webhook = a.renaming()
	}
	return h
}

// TestUnattendedHistories runs UNATTENDED_SEEDS seeds from FIRST_SEED.
func TestUnattendedHistories(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	counts := map[string]int{}
	count := func(what string) {
		mu.Lock()
		defer mu.Unlock()
		counts[what]++
	}
	for seeds := range slices.Chunk(harness.Seeds(t, "UNATTENDED", 5), historiesPerCluster) {
		t.Run(fmt.Sprint("from-", seeds[0]), func(t *testing.T) { runHistories(t, seeds, count) })
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d %s", counts[what], what)
	}
}

func runHistories(t *testing.T, seeds []uint64, count func(string)) {
	c := harness.New(t, harness.Options{NoAudit: true})
	c.Install()
	installGuard(c)
	start := func() *harness.Process {
		return c.StartController("--controllers=*,auto-trigger-controller,references-controller",
			"--settle-period=2s", "--auto-trigger-backoff=5s", "--references-backoff=2s")
	}
	controller := start()

	var installing, running sync.WaitGroup
	defer running.Wait()
	collecting := make(chan struct{})
	defer close(collecting)
	for _, seed := range seeds {
		installing.Add(1)
		installed := sync.OnceFunc(installing.Done)
		running.Go(func() {
			defer installed()
			t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
				h := drawHistory(appIn(t, c.For(t)), seed)
				t.Logf("%s, with %s, patient: %t; the new version %s: %q", h.installer, h.version, h.patient, h.change, h.releases)
				heldBack := h.installAll()
				installed()
				<-collecting
				count(h.change + ": " + h.judge(heldBack))
				count("installed by " + h.installer)
			})
		})
	}
	random := rand.New(rand.NewPCG(seeds[0], 1))
	for range 3 {
		time.Sleep(2*time.Second + time.Duration(random.Int64N(int64(5*time.Second))))
		controller.Kill()
		controller = start()
		count("kills of the controller")
	}
	installing.Wait()
	// It starts only now, since it takes half a minute to notice each change of a version.
	c.Adopt(c.StartGarbageCollector(t.Context()))
}

func (a app) applyCRD(ctx context.Context, crd *definition) error {
	_, err := a.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(ctx, crd.Name, types.ApplyPatchType, []byte(a.asYAML(crd)),
		metav1.PatchOptions{FieldManager: "installer"})
	return err
}

func (h *history) release(versions string) *definition {
	if h.webhook != nil && strings.HasPrefix(versions, "v1") && strings.Contains(versions, " ") {
		return h.crd(versions, h.webhook)
	}
	return h.crd(versions)
}

func (h *history) tryInstall(ctx context.Context, crd *definition) error {
	switch h.installer {
	case byApply:
		return h.applyCRD(ctx, crd)
	case byForce:
		return h.tryKubectl("apply", "--force", "-f", h.file(crd))(ctx)
	}
	chart := h.write(h.chart(h.asYAML(crd)), "Chart.yaml", "{apiVersion: v2, name: crds, version: 1.0.0}")
	if result := h.run("upgrade", "--install", "crds", chart); result.ExitCode != done {
		return errors.New(result.String())
	}
	return nil
}

// installAll retries each release until it is accepted, or a migration says why it will not be. It returns that reason.
func (h *history) installAll() (heldBack string) {
	h.Must(h.tryInstall(h.t.Context(), h.crd("v1*")))
	h.Must(h.WaitServed(h.t.Context(), h.widgets.GVR("v1")))
	h.awaitGuard()
	expect(h.t, h.run("install", "shop", h.chart(h.manifest("v1", "one", blue))), done)
	h.apply("v1", "two", blue)
	h.apply("v1", "busy", "{size: 0}")
	h.before = h.Snapshot(h.widgets.GVR("v1"))
	h.adopt("v1", h.before[h.namespace+"/two"])

	ctx, stop := context.WithCancel(h.t.Context())
	var client sync.WaitGroup
	defer client.Wait()
	defer stop()
	client.Go(func() { h.keepWriting(ctx) })

	for _, versions := range h.releases {
		h.Eventually(func(ctx context.Context) error {
			err := h.tryInstall(ctx, h.release(versions))
			if err != nil {
				heldBack = h.blockedBy(ctx)
			}
			if err == nil || heldBack != "" {
				return nil
			}
			time.Sleep(time.Second)
			return err
		})
		if heldBack != "" {
			break
		}
		if h.patient {
			h.awaitController(versions)
		}
	}
	return heldBack
}

func (h *history) awaitController(versions string) {
	h.Eventually(func(ctx context.Context) error {
		crd, err := h.Cluster.CRD(ctx, h.widgets.Name())
		if err != nil || len(crd.Status.StoredVersions) == 1 || h.change == dropsColor {
			return err
		}
		return fmt.Errorf("storedVersions is %v", crd.Status.StoredVersions)
	})
	if strings.HasPrefix(versions, "v1-") && h.change != dropsColor {
		h.awaitMove()
	}
}

// awaitMove goes by the records, since a controller that is killed loses the Events that it has not sent.
func (h *history) awaitMove() {
	h.Eventually(func(context.Context) error {
		time.Sleep(time.Second)
		if manifest := expect(h.t, h.run("get", "manifest", "shop"), done).Stdout; strings.Contains(manifest, h.widgets.APIVersion("v1")) {
			return fmt.Errorf("the record has %s", manifest)
		}
		return nil
	})
}

// keepWriting is the worst of clients: it stays on each version until that is no longer served.
func (h *history) keepWriting(ctx context.Context) {
	for ctx.Err() == nil {
		for _, version := range []string{"v1", "v2", "v3"} {
			err := h.tryApply(version, "busy", fmt.Sprintf("{size: %d}", h.size+1))
			if err == nil {
				h.size++
			}
			if !apierrors.IsNotFound(err) {
				break
			}
		}
		time.Sleep(300 * time.Millisecond)
	}
}

func (h *history) blockedBy(ctx context.Context) string {
	const columns = `jsonpath={range .items[?(@.spec.resource.group=="%s")]}{.metadata.name}={.status.phase}={.status.blockedBy}{"\n"}{end}`
	lines, _ := h.Cluster.Kubectl(ctx, "get", "svm", "-o", fmt.Sprintf(columns, h.widgets.Group))
	for line := range strings.Lines(lines) {
		fields := strings.Split(strings.TrimSpace(line), "=")
		if len(fields) < 3 || !svmv1.Phase(fields[1]).Finished() || fields[2] == "" {
			continue
		}
		reason, _, _ := strings.Cut(fields[2], ":")
		if h.event(fields[0], reason)(ctx) == nil {
			return fields[2]
		}
	}
	return ""
}

// judge returns the outcome, in words to count.
func (h *history) judge(heldBack string) string {
	// Behind a webhook, objects in a version that is no longer served cannot be shown to lose nothing.
	mayBeHeld := h.change == dropsColor || h.change == renamesColor && !h.patient
	if heldBack != "" && !mayBeHeld || heldBack == "" && h.change == dropsColor {
		h.t.Fatalf("the new version %s, and the release was held back by %q", h.change, heldBack)
	}
	if heldBack != "" {
		// Only a version that is served shows its fields.
		h.UpdateCRD(h.widgets.Name(), func(crd *definition) { crd.Spec.Versions[0].Served = true })
		h.Must(h.WaitServed(h.t.Context(), h.widgets.GVR("v1")))
		h.expectObjects("v1", blueJSON)
		return "held back by " + heldBack + ", with an Event"
	}
	version, _, _ := strings.Cut(h.releases[len(h.releases)-1], "*")
	spec := map[string]string{keepsColor: blueJSON, renamesColor: shadeJSON}[h.change]
	h.ExpectStored(h.widgets.Prefix(), map[string]int{h.widgets.APIVersion(version): len(h.before)})
	h.expectObjects(version, spec)
	h.Eventually(func(context.Context) error { return h.tryApply(version, "busy", "{size: 0}") })
	h.apply(version, "two", spec)

	h.Kubectl("delete", h.widgets.Name(), "two", "--namespace", h.namespace)
	h.awaitError("not found", h.tryKubectl("get", "configmap", "child", "--namespace", h.namespace))

	outcome := "installed, and Helm rolled back"
	h.Eventually(func(ctx context.Context) error {
		result := h.run("upgrade", "shop", h.chart(h.manifest(version, "one", "{size: 3}")))
		switch {
		case result.ExitCode == done:
			expect(h.t, h.run("rollback", "shop", "1"), done)
		case h.change == renamesColor && h.event(h.widgets.Name(), "DanglingReferences", "spec.color")(ctx) == nil:
			outcome = "installed, with Helm's record left and an Event"
		default:
			time.Sleep(time.Second)
			return errors.New(result.String())
		}
		return nil
	})
	if got := asJSON(h.app, h.Snapshot(h.widgets.GVR(version))[h.namespace+"/one"].Object["spec"]); got != spec {
		h.t.Errorf("in the end Helm's Widget has %s", got)
	}
	return outcome
}

func (h *history) expectObjects(version, spec string) {
	h.t.Helper()
	after := h.Snapshot(h.widgets.GVR(version))
	for key, was := range h.before {
		want := spec
		if was.GetName() == "busy" {
			want = fmt.Sprintf(`{"size":%d}`, h.size)
		}
		if after[key] == nil || after[key].GetUID() != was.GetUID() || asJSON(h.app, after[key].Object["spec"]) != want {
			h.t.Fatalf("%s is %v, want the uid %s and %s", key, after[key], was.GetUID(), want)
		}
	}
}
