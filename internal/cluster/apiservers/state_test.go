package apiservers

import (
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func stateOf(all ...Metrics) State {
	var state State
	for _, metrics := range all {
		state.Servers = append(state.Servers, Server{Metrics: metrics})
	}
	return state
}

func TestServersAgreeOnKeys(t *testing.T) {
	fileA := Metrics{ConfigHash: "a"}
	noHash := Metrics{Reloads: 1}
	withKeyID := func(id string) Metrics {
		key := keyconfig.Key{Provider: keyconfig.KMS, Name: "vault", IDHash: id}
		return Metrics{ConfigHash: "a", KeyIDReports: map[keyconfig.Key]float64{key: 1}}
	}
	for name, test := range map[string]struct {
		state            State
		agreed, sameKeys bool
	}{
		"no encryption":                  {state: stateOf(Metrics{}, Metrics{}), agreed: true, sameKeys: true},
		"one file":                       {state: stateOf(fileA, fileA), agreed: true, sameKeys: true},
		"two files":                      {state: stateOf(fileA, Metrics{ConfigHash: "b"}, fileA)},
		"one has no file":                {state: stateOf(Metrics{}, fileA)},
		"one older server":               {state: stateOf(noHash), agreed: true, sameKeys: true},
		"two older servers":              {state: stateOf(noHash, noHash), agreed: true},
		"two key IDs":                    {state: stateOf(withKeyID("1"), withKeyID("2"))},
		"a provider that only one shows": {state: stateOf(withKeyID("1"), fileA), agreed: true, sameKeys: true},
	} {
		got := test.state.Encryption()
		if got.Agreed != test.agreed || test.state.SameKeys() != test.sameKeys {
			t.Errorf("%s: agreed %t, same keys %t", name, got.Agreed, test.state.SameKeys())
		}
		if !got.Agreed && (got.ConfigHash != "" || got.KeyIDs != nil) {
			t.Errorf("%s: servers that differ have the common state %+v", name, got)
		}
	}
}

func TestLostEtcdSince(t *testing.T) {
	sound := Metrics{Started: 1}
	cutOnce := Metrics{Started: 1, cutWatches: 1, LostEtcd: true}
	for name, test := range map[string]struct {
		earlier, now Metrics
		want         bool
	}{
		"never":                {earlier: sound, now: sound},
		"only before":          {earlier: cutOnce, now: cutOnce},
		"for the first time":   {earlier: sound, now: cutOnce, want: true},
		"again":                {earlier: cutOnce, now: Metrics{Started: 1, cutWatches: 2, LostEtcd: true}, want: true},
		"the counter has gone": {earlier: sound, now: Metrics{Started: 1, LostEtcd: true}, want: true},
		"another process":      {earlier: Metrics{Started: 2}, now: cutOnce},
	} {
		if got := stateOf(test.now).LostEtcdSince(stateOf(test.earlier)); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestCompactionInterval(t *testing.T) {
	every := func(interval time.Duration) Server {
		return Server{Settings: Settings{Flagz: true, CompactionInterval: interval}}
	}
	for name, test := range map[string]struct {
		state State
		want  time.Duration
		known bool
	}{
		"the shortest":      {state: State{Servers: []Server{every(5), every(0), every(3)}}, want: 3, known: true},
		"none compacts":     {state: State{Servers: []Server{every(0)}}, known: true},
		"an unseen one may": {state: State{Servers: []Server{every(0)}, Gap: "one was not reached"}},
		"one does not say":  {state: State{Servers: []Server{every(5), {}}}},
	} {
		if got, known := test.state.CompactionInterval(); got != test.want || known != test.known {
			t.Errorf("%s: got %s, %t", name, got, known)
		}
	}
}

func TestAScrapeIsSharedOnlyWhileItHolds(t *testing.T) {
	began := time.Unix(100, 0)
	for name, test := range map[string]struct {
		last      State
		notBefore time.Time
		spreading bool
		want      bool
	}{
		"new enough":                    {notBefore: began, want: true},
		"too old":                       {notBefore: began.Add(1)},
		"a connection has moved since":  {spreading: true},
		"it knew that connections move": {last: State{Spread: true}, spreading: true, want: true},
		"it has no metrics to mix up":   {last: State{NoMetrics: true}, spreading: true, want: true},
	} {
		pool := NewPool(&rest.Config{}, clocktesting.NewFakeClock(began))
		pool.last = &Scrape{State: test.last}
		pool.lastBegan = began
		if test.spreading {
			pool.spreading.note()
		}
		if got := pool.canShareLast(test.notBefore); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestARestartIsToldFromASpreadingBalancer(t *testing.T) {
	for name, test := range map[string]struct {
		was, now float64
		spreads  bool
	}{
		"the same process":      {was: 20, now: 20},
		"a newer process":       {was: 20, now: 40},
		"an older process":      {was: 20, now: 10, spreads: true},
		"another known process": {was: 20, now: 30, spreads: true},
	} {
		pool := NewPool(&rest.Config{}, clocktesting.NewFakeClock(time.Unix(100, 0)))
		pool.servers = []endpoint{{Metrics: Metrics{Started: 20}}, {Metrics: Metrics{Started: 30}}}
		if moved := pool.noteMove(test.was, test.now); moved != test.spreads || pool.spreading.lately() != test.spreads {
			t.Errorf("%s: moved %t, spreading %t", name, moved, pool.spreading.lately())
		}
	}
}
