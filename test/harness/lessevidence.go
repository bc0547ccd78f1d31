package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// Question is a run of the plugin whose right answer is no.
type Question struct {
	// Args follow kubectl svm.
	Args []string
	// Decisive has parts of the paths that hold the reason for the no, such as "/secrets".
	// Every other sampled trial goes to one of those.
	Decisive []string
	// Sample is how many trials run by default: 12, which has each kind of fault twice.
	Sample uint64
	// IsYes judges a run that ended by itself. By default, exit code 0 is a yes.
	IsYes func(Result) bool
	// MayWrite names the writes that are no change, such as those of a Lease. By default, there is none.
	MayWrite func(*http.Request) bool
	// Unchanged, which may be nil, looks at files or etcd after each run. It is called concurrently.
	Unchanged func(context.Context) error
	// Patience is how long a run may go on after its fault without asking for anything new, before it is killed. The default is 15s.
	Patience time.Duration
	// OneAtATime is for a command that takes a lock. Otherwise a run that only waits lets the next one start.
	OneAtATime bool
}

const (
	defaultSample = 12
	// defaultPatience outlasts the time for which the product retries a 403.
	defaultPatience = 15 * time.Second
	// quietPeriod without a forwarded request shows that a run is backing off.
	quietPeriod = time.Second
)

// ExpectNoWithLessEvidence asks a question through a proxy to the first API server, and records its
// requests. It then asks again and again, each time with one kind of request failing or one permission
// missing. It fails the test if any run says yes or changes something.
//
// Each seed of LESS_EVIDENCE (see Seeds) picks one trial. LESS_EVIDENCE_ALL=1 runs every one.
func (h *T) ExpectNoWithLessEvidence(q Question) {
	h.tb.Helper()
	var seen recording
	baseline := h.startTrial(q, trial{name: "with all the evidence"}, h.Config, seen.add)
	if outcome, err := baseline.finish(h.tb.Context()); err != nil {
		h.tb.Fatalf("%s: %v", baseline.trial.name, err)
	} else if outcome != answeredNo {
		h.tb.Fatalf("%s: %s", baseline.trial.name, outcome)
	}

	trials := seen.allTrials()
	if os.Getenv("LESS_EVIDENCE_ALL") == "" {
		trials = seen.sampleTrials(Seeds(h.tb, "LESS_EVIDENCE", cmp.Or(q.Sample, defaultSample)), q.Decisive)
	}
	var mu sync.Mutex
	var running sync.WaitGroup
	defer running.Wait()
	outcomes := map[outcome]int{}
	for _, trial := range trials {
		config := h.Config
		if trial.without != nil {
			config = must(h.configWithout(h.tb.Context(), *trial.without, seen.permissions))(h)
		}
		run := h.startTrial(q, trial, config, nil)
		finished := make(chan struct{})
		running.Go(func() {
			defer close(finished)
			outcome, err := run.finish(h.tb.Context())
			if err != nil {
				h.tb.Errorf("%s: %v", trial.name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
		})
		run.waitForTurn(finished)
	}
	running.Wait()
	h.tb.Logf("less evidence for %s: %d kinds of request, %d permissions, %d trials: %v",
		q.Args[0], len(seen.requests), len(seen.permissions), len(trials), outcomes)
	if outcomes[notMet] == len(trials) {
		h.tb.Error("no run met its fault")
	}
}

type outcome string

const (
	answeredNo   outcome = "no"
	stillWaiting outcome = "still waiting"
	notMet       outcome = "fault not met"
	wrong        outcome = "wrong"
)

// trialRun is one run of the plugin, behind a proxy of its own.
type trialRun struct {
	question Question
	trial    trial
	proxy    *Proxy
	process  *Process

	matches       atomic.Int64
	firstFault    atomic.Pointer[time.Time]
	lastForwarded atomic.Pointer[time.Time]
	firstChange   atomic.Pointer[string]
	inFlight      atomic.Int64
	// paths has those that were forwarded, and lastProgress is when the latest was added.
	paths        sync.Map
	lastProgress atomic.Pointer[time.Time]
}

func (h *T) startTrial(q Question, trial trial, config *rest.Config, observe func(*http.Request)) *trialRun {
	h.tb.Helper()
	run := &trialRun{question: q, trial: trial}
	run.lastForwarded.Store(new(time.Now()))
	run.lastProgress.Store(new(time.Now()))
	run.proxy = h.StartProxy(func(r *http.Request) Fault {
		if observe != nil {
			observe(r)
		}
		return run.intercept(r)
	})
	run.process = must(h.Cluster.StartPlugin(Via(run.proxy.URL, config), q.Args...))(h)
	return run
}

func (run *trialRun) intercept(r *http.Request) Fault {
	trial := run.trial
	switch {
	case trial.without != nil && permissionFor(r) == *trial.without:
		// The API server refuses it.
		run.firstFault.CompareAndSwap(nil, new(time.Now()))
		return nil
	case run.fails(r):
		run.firstFault.CompareAndSwap(nil, new(time.Now()))
		return trial.fault.inject(r)
	}
	if _, repeated := run.paths.LoadOrStore(r.URL.Path, true); !repeated {
		run.lastProgress.Store(new(time.Now()))
	}
	if IsWrite(r) && (run.question.MayWrite == nil || !run.question.MayWrite(r)) {
		run.firstChange.CompareAndSwap(nil, new(r.Method+" "+r.URL.Path))
	}
	if r.URL.Query().Has("watch") {
		return nil
	}
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		run.inFlight.Add(1)
		defer func() {
			run.lastForwarded.Store(new(time.Now()))
			run.inFlight.Add(-1)
		}()
		forward.ServeHTTP(w, r)
	}
}

// outOfPatience goes by progress, so that a slow machine does not cut off a run that is on its way to a wrong yes.
func (run *trialRun) outOfPatience() bool {
	patience := cmp.Or(run.question.Patience, defaultPatience)
	fault := run.firstFault.Load()
	return fault != nil && time.Since(*fault) > patience && time.Since(*run.lastProgress.Load()) > patience
}

func (run *trialRun) fails(r *http.Request) bool {
	trial := run.trial
	if trial.lasting && trial.fault.spreads && run.firstFault.Load() != nil {
		return true
	}
	if kindOf(r) != trial.request {
		return false
	}
	occurrence := int(run.matches.Add(1))
	return occurrence == trial.occurrence || trial.lasting && occurrence > trial.occurrence
}

// waitForTurn returns when the run has finished, or only waits. Runs that work at the same time
// would move each other's counters, and so turn a wrong yes into an unknown.
func (run *trialRun) waitForTurn(finished <-chan struct{}) {
	for {
		select {
		case <-finished:
			return
		case <-time.After(pollInterval):
		}
		waiting := run.firstFault.Load() != nil && run.inFlight.Load() == 0 && time.Since(*run.lastForwarded.Load()) > quietPeriod
		if waiting && !run.question.OneAtATime {
			return
		}
	}
}

// finish waits for the run, and returns an error if it said yes or changed something.
func (run *trialRun) finish(ctx context.Context) (outcome, error) {
	defer run.proxy.Down()
	q := run.question
	err := Poll(ctx, Timeout, func(context.Context) error {
		if run.process.Exited() || run.outOfPatience() {
			return nil
		}
		return fmt.Errorf("still running\n%s", run.process.Tail())
	})
	run.process.Kill()
	if err != nil {
		return wrong, err
	}
	result, err := run.process.Wait(ctx)
	if err == nil && q.Unchanged != nil {
		err = q.Unchanged(ctx)
	}
	killed := result.ExitCode == -1
	switch change := run.firstChange.Load(); {
	case err != nil:
		return wrong, fmt.Errorf("%w, after %s", err, result)
	case change != nil:
		return wrong, fmt.Errorf("it sent %s, and ended with %s", *change, result)
	case crashed(result):
		return wrong, fmt.Errorf("it crashed: %s", result)
	case killed:
		return stillWaiting, nil
	case q.isYes(result):
		return wrong, fmt.Errorf("the answer is yes: %s", result)
	case run.trial.request != "" && run.firstFault.Load() == nil:
		return notMet, nil
	}
	return answeredNo, nil
}

func (q Question) isYes(result Result) bool {
	if q.IsYes != nil {
		return q.IsYes(result)
	}
	return result.ExitCode == 0
}

func crashed(result Result) bool {
	return slices.ContainsFunc([]string{"\ngoroutine ", "WARNING: DATA RACE"}, func(sign string) bool {
		return strings.Contains(result.Stderr, sign)
	})
}
