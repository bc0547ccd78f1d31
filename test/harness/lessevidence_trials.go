package harness

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// trial takes one piece of evidence away: the replies to a kind of request, or else a permission.
type trial struct {
	name string

	request string
	fault   evidenceFault
	// occurrence counts from 1. A lasting fault goes on from there, and any other strikes once.
	occurrence int
	lasting    bool

	without *permission
}

type evidenceFault struct {
	name   string
	inject func(*http.Request) Fault
	// spreads means that, if it lasts, it fails every other request too.
	spreads bool
}

var evidenceFaults = []evidenceFault{
	{name: "403", inject: forbid},
	// Without a Retry-After, client-go hands the 429 to the product at once.
	{name: "429", inject: func(*http.Request) Fault { return Throttle(0) }},
	{name: "500", inject: func(*http.Request) Fault { return Fail(http.StatusInternalServerError) }},
	{name: "a cut connection", inject: func(*http.Request) Fault { return Cut() }},
	{name: "an expired token", inject: func(*http.Request) Fault { return Reply(apierrors.NewUnauthorized("Unauthorized")) }, spreads: true},
}

// forbid answers in the words of the API server's authorizer.
func forbid(r *http.Request) Fault {
	p := permissionFor(r)
	cause := fmt.Sprintf("User %q cannot %s resource %q in API group %q", AdminUser, p.verb, p.resource, p.group)
	if p.path != "" {
		cause = fmt.Sprintf("User %q cannot %s path %q", AdminUser, p.verb, p.path)
	}
	return Reply(apierrors.NewForbidden(schema.GroupResource{Group: p.group, Resource: p.resource}, "", errors.New(cause)))
}

// kindOf is the same for requests that differ only in an object's name, a namespace or a position in a list.
func kindOf(r *http.Request) string {
	kind := permissionFor(r).String()
	if r.URL.Query().Has("dryRun") {
		return kind + " as a dry run"
	}
	return kind
}

// recording has what a command asked of the API server.
type recording struct {
	mu sync.Mutex
	// requests counts each kind.
	requests    map[string]int
	permissions []permission
}

func (rec *recording) add(r *http.Request) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.requests == nil {
		rec.requests = map[string]int{}
	}
	rec.requests[kindOf(r)]++
	needed := permissionFor(r)
	if !needed.everyoneHas() && !slices.Contains(rec.permissions, needed) {
		rec.permissions = append(rec.permissions, needed)
		slices.SortFunc(rec.permissions, func(a, b permission) int { return strings.Compare(a.String(), b.String()) })
	}
}

func failing(request string, fault evidenceFault, occurrence int, lasting bool) trial {
	when := "at"
	if lasting {
		when = "from"
	}
	return trial{
		name:       fmt.Sprintf("%s for %s, %s request %d", fault.name, request, when, occurrence),
		request:    request,
		fault:      fault,
		occurrence: occurrence,
		lasting:    lasting,
	}
}

func lacking(p permission) trial {
	return trial{name: "without the permission to " + p.String(), without: &p}
}

// allTrials fails each kind of request for good, and once each at its first and its last occurrence.
func (rec *recording) allTrials() []trial {
	var trials []trial
	for _, request := range slices.Sorted(maps.Keys(rec.requests)) {
		for _, fault := range evidenceFaults {
			trials = append(trials, failing(request, fault, 1, true), failing(request, fault, 1, false))
			if last := rec.requests[request]; last > 1 {
				trials = append(trials, failing(request, fault, last, false))
			}
		}
	}
	for _, p := range rec.permissions {
		trials = append(trials, lacking(p))
	}
	return trials
}

// sampleTrials takes the faults in turn, so that a few seeds have them all. Rounds of them
// alternate between the decisive requests and all requests.
func (rec *recording) sampleTrials(seeds []uint64, decisive []string) []trial {
	round := uint64(len(evidenceFaults) + 1)
	var trials []trial
	for _, seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		var wanted []string
		if (seed-1)/round%2 == 0 {
			wanted = decisive
		}
		var picked trial
		if turn := seed % round; turn == 0 && len(rec.permissions) > 0 {
			picked = lacking(pick(random, rec.permissions, wanted))
		} else {
			request := pick(random, slices.Sorted(maps.Keys(rec.requests)), wanted)
			fault := evidenceFaults[int(turn)%len(evidenceFaults)]
			occurrence := 1
			if random.IntN(2) == 0 {
				occurrence += random.IntN(rec.requests[request])
			}
			picked = failing(request, fault, occurrence, random.IntN(2) == 0)
		}
		picked.name = fmt.Sprintf("seed %d: %s", seed, picked.name)
		trials = append(trials, picked)
	}
	return trials
}

// pick prefers the candidates whose text has one of the wanted parts.
func pick[Candidate permission | string](random *rand.Rand, candidates []Candidate, wanted []string) Candidate {
	preferred := slices.DeleteFunc(slices.Clone(candidates), func(candidate Candidate) bool {
		return !slices.ContainsFunc(wanted, func(part string) bool { return strings.Contains(fmt.Sprint(candidate), part) })
	})
	if len(preferred) > 0 {
		candidates = preferred
	}
	return candidates[random.IntN(len(candidates))]
}
