package pacing

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"
)

// settle feeds the window replies from a server that handles this many requests at once, and queues the rest.
func settle(w *window, capacity int, service time.Duration) {
	for range 50_000 {
		w.filled = true
		w.reply(service*time.Duration(max(w.size, capacity))/time.Duration(capacity), service)
	}
}

func TestWindowFindsTheKnee(t *testing.T) {
	for name, c := range map[string]struct {
		capacity  int
		service   time.Duration
		low, high int
		pace      Pace
	}{
		"small server":         {2, 3 * time.Millisecond, 32, 64, Fast},
		"large server":         {400, 20 * time.Millisecond, 400, 464, Fast},
		"slow server":          {2, 100 * time.Millisecond, 2, 10, Fast},
		"small server, gently": {2, 3 * time.Millisecond, 8, 16, Gentle},
		"large server, gently": {400, 20 * time.Millisecond, 400, 416, Gentle},
		"slow server, gently":  {2, 100 * time.Millisecond, 2, 5, Gentle},
	} {
		w := newWindow(1024, c.pace)
		if settle(&w, c.capacity, c.service); w.size < c.low || w.size > c.high {
			t.Errorf("%s: window %d, want %d to %d", name, w.size, c.low, c.high)
		}
	}
}

func TestWindowBacksOffOnceForOneBurstAndRecovers(t *testing.T) {
	w := newWindow(64, Fast)
	if w.size >= 16 {
		t.Errorf("starts at %d", w.size)
	}
	settle(&w, 1000, time.Millisecond)
	for range 64 {
		w.overload()
	}
	if w.size != 32 {
		t.Errorf("after one window of errors: %d, want 32", w.size)
	}
	if settle(&w, 1000, time.Millisecond); w.size != 64 {
		t.Errorf("after recovery: %d, want 64", w.size)
	}
}

// drive keeps a flow busy with requests of 10 ms from many callers, and counts them.
func drive(ctx context.Context, running *sync.WaitGroup, flow *Flow, callers int) *atomic.Int64 {
	var done atomic.Int64
	for range callers {
		running.Go(func() {
			for flow.Acquire(ctx) == nil {
				time.Sleep(10 * time.Millisecond)
				done.Add(1)
				flow.Release()
			}
		})
	}
	return &done
}

func TestFlowsShareFairly(t *testing.T) {
	for name, qps := range map[string]float64{"rate is the limit": 100, "window is the limit": 1e6} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			pacer, unlimited := New(qps, 1, 8, clock.RealClock{}), func() float64 { return 0 }
			var running sync.WaitGroup
			huge := drive(ctx, &running, pacer.NewFlow(Fast, unlimited, func(time.Duration) {}), 200)
			small := drive(ctx, &running, pacer.NewFlow(Fast, unlimited, func(time.Duration) {}), 8)
			running.Wait()
			if huge.Load() < 200 || small.Load()*10 < huge.Load()*8 || pacer.all.inFlight != 0 {
				t.Errorf("%s: huge %d, small %d, %d left in flight", name, huge.Load(), small.Load(), pacer.all.inFlight)
			}
		})
	}
}

func TestFlowFollowsItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var qps atomic.Int64
		var running sync.WaitGroup
		qps.Store(10)
		flow := New(2000, 200, 64, clock.RealClock{}).NewFlow(Fast, func() float64 { return float64(qps.Load()) }, func(time.Duration) {})
		done := drive(ctx, &running, flow, 8)
		for _, want := range []int64{10, 200, 20} {
			qps.Store(want)
			before := done.Load()
			time.Sleep(10 * time.Second)
			if got := done.Load() - before; got < want*9 || got > want*11 {
				t.Errorf("%d requests in 10 s at a limit of %d", got, want)
			}
		}
		cancel()
		running.Wait()
	})
}

// The server works on two requests at once.
func TestAGentleFlowDoesNotHoldBackAFastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		pacer, server := New(1e6, 1000, 256, clock.RealClock{}), make(chan struct{}, 2)
		var running sync.WaitGroup
		inFlightAfterAWhile := func(pace Pace) int {
			flow := pacer.NewFlow(pace, func() float64 { return 0 }, func(time.Duration) {})
			for range 100 {
				running.Go(func() {
					for flow.Acquire(ctx) == nil {
						began := time.Now()
						server <- struct{}{}
						time.Sleep(2 * time.Millisecond)
						<-server
						flow.Succeeded(time.Since(began))
						flow.Release()
					}
				})
			}
			time.Sleep(3*time.Second + time.Microsecond)
			pacer.mu.Lock()
			defer pacer.mu.Unlock()
			return flow.inFlight
		}
		if gentle, fast := inFlightAfterAWhile(Gentle), inFlightAfterAWhile(Fast); gentle < 8 || gentle > 16 || fast < 2*gentle {
			t.Errorf("%d gentle requests in flight, and then %d fast ones", gentle, fast)
		}
		cancel()
		running.Wait()
	})
}
