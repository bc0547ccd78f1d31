package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// pastHeldObject is a number of objects that reaches beyond the held one.
const pastHeldObject = churnedObjects + 45

// injector causes all that goes wrong during one seed.
type injector struct {
	t      *testing.T
	h      *harness.T
	s      subject
	random *rand.Rand
	events []string

	config    *rest.Config
	flags     []string
	replicas  []*harness.Process
	admission *harness.AdmissionWebhook

	// The held object's write hangs until the events are over. So the run cannot end
	// while the target still moves, and every checkpoint has an unfinished object to mind.
	heldObject string
	release    chan struct{}
	// refusing says that admission denies one object, the refused one, until stopRefusing is called.
	refusing bool
	refused  atomic.Pointer[string]

	mu          sync.Mutex
	faultRandom *rand.Rand
	faultRate   float64
}

func newInjector(t *testing.T, h *harness.T, s subject, random *rand.Rand) *injector {
	t.Helper()
	in := &injector{
		t: t, h: h, s: s, random: random, release: make(chan struct{}), refusing: random.IntN(4) == 0,
		heldObject:  "/" + stableNamespace + "/" + s.resource.Resource + "/" + s.name(10+random.IntN(30)),
		faultRandom: rand.New(rand.NewPCG(random.Uint64(), 0)), faultRate: 0.02 + 0.1*random.Float64(),
		flags: []string{"--settle-period=2s"},
	}
	if random.IntN(2) == 0 { // No window is listed after that of the held object.
		in.flags, in.heldObject = append(in.flags, "--list-window=30"), path.Join(path.Dir(in.heldObject), s.name(stableObjects-2))
	}
	if in.refusing {
		in.refused.Store(new(s.name(50 + random.IntN(50))))
	}
	in.admission = h.StartAdmissionWebhook(harness.Admission{Resource: s.resource.GroupResource(), Namespace: stableNamespace, Validate: in.admit})
	var fronts []*harness.APIServer
	for _, server := range h.Servers {
		proxy, err := h.StartProxyTo(server.URL, in.fault)
		h.Must(err)
		t.Cleanup(proxy.Down)
		fronts = append(fronts, &harness.APIServer{URL: proxy.URL})
	}
	in.config = harness.Via(h.StartBalancer(fronts...).URL, h.ControllerConfig())
	in.replicas = make([]*harness.Process, 1)
	if random.IntN(4) == 0 {
		in.replicas = make([]*harness.Process, 2)
		in.flags = append(in.flags, "--leader-elect=true", "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=300ms")
		in.events = append(in.events, "two-replicas")
	}
	in.supervise()
	return in
}

func (in *injector) admit(r *admissionv1.AdmissionRequest) error {
	if refused := in.refused.Load(); refused != nil && r.Name == *refused {
		return errors.New("refused by the test")
	}
	return nil
}

func (in *injector) stopRefusing() { in.refused.Store(nil) }

func (in *injector) fault(r *http.Request) harness.Fault {
	if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, in.heldObject) {
		return harness.Block(in.release)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.faultRandom.Float64() >= in.faultRate {
		return nil
	}
	faults := []harness.Fault{
		harness.Cut(), harness.CutAfter(), harness.Delay(300 * time.Millisecond), harness.Throttle(1),
		harness.Fail(http.StatusInternalServerError), harness.Fail(http.StatusGone),
	}
	if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/"+stableNamespace+"/") {
		faults = append(faults, harness.Reply(apierrors.NewNotFound(in.s.resource.GroupResource(), r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:])))
	}
	return faults[in.faultRandom.IntN(len(faults))]
}

// supervise starts the replicas that are not running, as a kubelet would.
func (in *injector) supervise() {
	for i, replica := range in.replicas {
		if replica == nil || replica.Exited() {
			in.replicas[i] = in.h.StartControllerAs(in.config, in.flags...)
		}
	}
}

// outlastMismatch holds the servers' keys apart for a while, during which nothing may be written that one of them cannot read.
func (in *injector) outlastMismatch(name string) {
	in.events = append(in.events, "mismatched-keys")
	for range 2 {
		in.h.Eventually(func(ctx context.Context) error {
			in.supervise()
			m, err := in.h.SVM.Get(ctx, name, metav1.GetOptions{})
			if err == nil && !strings.Contains(fmt.Sprint(m.Status.Conditions), "different encryption configurations") {
				return fmt.Errorf("the migration does not wait for the keys: %+v", m.Status)
			}
			return err
		})
		in.pause()
		in.kill()
	}
	if written := in.h.Forms(in.s.prefix)[in.s.form]; written > 0 {
		in.t.Fatalf("%d objects were written under a key that one server lacks", written)
	}
	in.s.switchBack()
	in.s.away = false
}

// playEvents plays a few events, and leaves everything working and the target back in place.
func (in *injector) playEvents(name string) {
	snapshot, awayInSnapshot := in.h.SaveSnapshot(), in.s.away
	restore := func(bump int) {
		in.h.Must(in.h.Restore(in.t.Context(), snapshot, bump))
		if in.s.crd != "" { // Keys are not in etcd.
			in.s.away = awayInSnapshot
		}
	}
	events := []struct {
		name string
		play func()
	}{
		{"kill", in.kill}, {"kill", in.kill}, {"kill", in.kill},
		{"move-target", in.moveTarget}, {"move-target", in.moveTarget},
		{"admission-down", func() { in.interrupt(in.admission.Server) }},
		{"conversion-down", in.interruptConversion},
		{"restore", func() { restore(0) }},
		{"restore-with-bump", func() { restore(1_000_000) }},
		{"restart", func() { in.h.Must(in.h.Servers[in.random.IntN(2)].Restart(in.t.Context())) }},
	}
	for i := range 2 + in.random.IntN(3) {
		if i > 0 || in.random.IntN(3) > 0 { // The first event may strike before any work.
			in.awaitProgress(name, pastHeldObject)
		}
		in.pause()
		event := events[in.random.IntN(len(events))]
		in.events = append(in.events, event.name)
		event.play()
		in.supervise()
	}
	if in.pause(); in.s.away {
		in.moveTarget()
	}
	in.awaitProgress(name, stableObjects)
	close(in.release)
	in.pause()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.faultRate = 0
}

// awaitProgress makes the faults fall on real work, however slow the machine is. Faults may also rule progress out, so it gives up.
func (in *injector) awaitProgress(name string, objects int64) {
	_ = harness.Poll(in.t.Context(), 15*time.Second, func(ctx context.Context) error {
		in.supervise()
		m, err := in.h.SVM.Get(ctx, name, metav1.GetOptions{})
		if err != nil || m.Status.Phase.Finished() || in.s.away && in.s.crd == "" { // Nothing is written while the keys differ.
			return err
		}
		if c := m.Status.Counts; c.Rewritten+c.Current+c.Superseded+c.Deleted+c.Failed < objects {
			return errors.New("too little progress")
		}
		return nil
	})
}

func (in *injector) pause() { time.Sleep(time.Duration(300+in.random.IntN(2200)) * time.Millisecond) }

func (in *injector) kill() {
	for _, replica := range in.replicas {
		replica.Kill()
	}
}

func (in *injector) moveTarget() {
	map[bool]func(){true: in.s.switchBack, false: in.s.switchAway}[in.s.away]()
	in.s.away = !in.s.away
}

func (in *injector) interrupt(server *harness.Server) {
	server.Down()
	in.pause()
	in.h.Must(server.Up())
}

func (in *injector) interruptConversion() {
	if in.s.conversion != nil {
		in.interrupt(in.s.conversion.Server)
	}
}

// await returns the migration once it has ended, which it must now that the faults have stopped.
func (in *injector) await(name string) (result *harness.Migration) {
	in.h.Eventually(func(ctx context.Context) (err error) {
		in.supervise()
		if result, err = in.h.SVM.Get(ctx, name, metav1.GetOptions{}); err == nil && !result.Status.Phase.Finished() {
			return fmt.Errorf("after %v: %+v", in.events, result.Status)
		}
		return err
	})
	in.h.Must(harness.CheckStatus(result.Status))
	return result
}
