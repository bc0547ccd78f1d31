package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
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

// pastStraggler is a number of objects that reaches beyond the straggler.
const pastStraggler = churnedObjects + 45

// weather is all that goes wrong during one seed.
type weather struct {
	t      *testing.T
	h      *harness.T
	s      subject
	random *rand.Rand
	events []string

	config    *rest.Config
	flags     []string
	replicas  []*harness.Process
	admission *harness.AdmissionWebhook

	// The straggler's write hangs until the storm is over. So the run cannot end
	// while the target still moves, and every checkpoint has an unfinished object to mind.
	straggler string
	calm      chan struct{}
	// A poisoned object is refused until cure is called.
	poisoned bool
	poison   atomic.Pointer[string]

	mu        sync.Mutex
	dice      *rand.Rand
	faultRate float64
}

func newWeather(t *testing.T, h *harness.T, s subject, random *rand.Rand) *weather {
	t.Helper()
	w := &weather{
		t: t, h: h, s: s, random: random, calm: make(chan struct{}), poisoned: random.IntN(4) == 0,
		straggler: "/" + stableNamespace + "/" + s.resource.Resource + "/" + s.name(10+random.IntN(30)),
		dice:      rand.New(rand.NewPCG(random.Uint64(), 0)), faultRate: 0.02 + 0.1*random.Float64(),
		flags: []string{"--settle-period=2s"},
	}
	if w.poisoned {
		w.poison.Store(new(s.name(50 + random.IntN(50))))
	}
	w.admission = h.StartAdmissionWebhook(harness.Admission{Resource: s.resource.GroupResource(), Namespace: stableNamespace, Validate: w.admit})
	var fronts []*harness.APIServer
	for _, server := range h.Servers {
		proxy, err := h.StartProxyTo(server.URL, w.fault)
		h.Must(err)
		t.Cleanup(proxy.Down)
		fronts = append(fronts, &harness.APIServer{URL: proxy.URL})
	}
	w.config = harness.Via(h.StartBalancer(fronts...).URL, h.ControllerConfig())
	w.replicas = make([]*harness.Process, 1)
	if random.IntN(4) == 0 {
		w.replicas = make([]*harness.Process, 2)
		w.flags = append(w.flags, "--leader-elect=true", "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=300ms")
		w.events = append(w.events, "two-replicas")
	}
	w.supervise()
	return w
}

func (w *weather) admit(r *admissionv1.AdmissionRequest) error {
	if poison := w.poison.Load(); poison != nil && r.Name == *poison {
		return errors.New("poisoned")
	}
	return nil
}

func (w *weather) cure() { w.poison.Store(nil) }

func (w *weather) fault(r *http.Request) harness.Fault {
	if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, w.straggler) {
		return harness.Block(w.calm)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dice.Float64() >= w.faultRate {
		return nil
	}
	faults := []harness.Fault{
		harness.Cut(), harness.CutAfter(), harness.Delay(300 * time.Millisecond), harness.Throttle(1),
		harness.Fail(http.StatusInternalServerError), harness.Fail(http.StatusGone),
	}
	if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/"+stableNamespace+"/") {
		faults = append(faults, harness.Reply(apierrors.NewNotFound(w.s.resource.GroupResource(), r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:])))
	}
	return faults[w.dice.IntN(len(faults))]
}

// supervise starts the replicas that are not running, as a kubelet would.
func (w *weather) supervise() {
	for i, replica := range w.replicas {
		if replica == nil || replica.Exited() {
			w.replicas[i] = w.h.StartControllerAs(w.config, w.flags...)
		}
	}
}

// storm plays a few events, and leaves everything working and the target at home.
func (w *weather) storm(name string) {
	events := []struct {
		name string
		play func()
	}{
		{"kill", w.kill}, {"kill", w.kill}, {"kill", w.kill},
		{"move-target", w.moveTarget}, {"move-target", w.moveTarget},
		{"admission-down", func() { w.blink(w.admission.Server) }},
		{"conversion-down", w.blinkConversion},
		{"restart", func() { w.h.Must(w.h.Servers[w.random.IntN(2)].Restart(w.t.Context())) }},
	}
	for i := range 2 + w.random.IntN(3) {
		if i > 0 || w.random.IntN(3) > 0 { // The first event may strike before any work.
			w.awaitHeadway(name, pastStraggler)
		}
		w.pause()
		event := events[w.random.IntN(len(events))]
		w.events = append(w.events, event.name)
		event.play()
		w.supervise()
	}
	if w.pause(); w.s.away {
		w.moveTarget()
	}
	w.awaitHeadway(name, stableObjects)
	close(w.calm)
	w.pause()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faultRate = 0
}

// awaitHeadway makes the faults fall on real work, however slow the machine is. Faults may also rule headway out, so it gives up.
func (w *weather) awaitHeadway(name string, objects int64) {
	_ = harness.Poll(w.t.Context(), 15*time.Second, func(ctx context.Context) error {
		w.supervise()
		m, err := w.h.SVM.Get(ctx, name, metav1.GetOptions{})
		if err != nil || w.s.away && w.s.crd == "" { // Nothing is written while the keys differ.
			return err
		}
		if c := m.Status.Counts; c.Rewritten+c.Current+c.Superseded+c.Deleted+c.Failed < objects {
			return errors.New("too little headway")
		}
		return nil
	})
}

func (w *weather) pause() { time.Sleep(time.Duration(300+w.random.IntN(2200)) * time.Millisecond) }

func (w *weather) kill() {
	for _, replica := range w.replicas {
		replica.Kill()
	}
}

func (w *weather) moveTarget() {
	map[bool]func(){true: w.s.home, false: w.s.wander}[w.s.away]()
	w.s.away = !w.s.away
}

func (w *weather) blink(server *harness.Server) {
	server.Down()
	w.pause()
	w.h.Must(server.Up())
}

func (w *weather) blinkConversion() {
	if w.s.conversion != nil {
		w.blink(w.s.conversion.Server)
	}
}

// await returns the migration once it has ended, which it must now that the faults have stopped.
func (w *weather) await(name string) (result *harness.Migration) {
	w.h.Eventually(func(ctx context.Context) (err error) {
		w.supervise()
		if result, err = w.h.SVM.Get(ctx, name, metav1.GetOptions{}); err == nil && !result.Status.Phase.Finished() {
			return fmt.Errorf("after %v: %+v", w.events, result.Status)
		}
		return err
	})
	w.h.Must(harness.CheckStatus(result.Status))
	return result
}
