package crdverdict_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/svm-controller/svm-controller/test/harness"
)

// scenario is a CRD's history, and the release that is checked at its end. A seed fixes all of it.
type scenario struct {
	group   string
	history []era
	next    release
	// ordinary upgrades are correct ones, and must end in Fine.
	ordinary bool
	// follows names the check whose printed command is run before asking again, if any.
	follows string
	// mistake, if set, is sure to do harm.
	mistake string
	// repeats gives every field the same short value, which fools whatever follows a field by its value.
	repeats bool
	mutator mutator
	// These are the versions in an ownerReference, in Helm's record and in an admission policy's rule, if there are any.
	childNames, recordNames, policyNames string
	// helm is the version of Helm that installs the CRD as a template. Without one, it is a server-side apply.
	helm string
}

// era is the time of one release.
type era struct {
	release release
	writes  []write
	ending  ending
}

// write sets the fields of one manager, as far as the version has them.
type write struct{ object, manager, version string }

var (
	objectNames  = []string{"w0", "w1", "w2"}
	managerNames = []string{"helm", "argo", updater}
	fieldsOf     = map[string][]string{"helm": {"size", "label"}, "argo": {"color"}, updater: {"note"}}
)

// updater is the manager that patches. The others apply.
const updater = "operator"

// ending is what someone does about old stored versions.
type ending string

const (
	nothing          ending = ""
	migrated         ending = "migrated"
	relabelled       ending = "migrated with Relabel"
	rewrittenByHand  ending = "rewritten and trimmed by hand"
	trimmedByHand    ending = "only trimmed by hand"
	builtInSucceeded ending = "the built-in migrator succeeded"
	builtInFailed    ending = "the built-in migrator failed"
)

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, items ...T) T { return items[d.IntN(len(items))] }

func newScenario(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	renames, mistake := d.oneIn(3), mistakeOf(seed)
	if mistake != nil {
		renames = mistake.renames
	}
	s := scenario{group: fmt.Sprintf("seed%d%sexample.com", seed, map[bool]string{true: renamingGroup, false: "."}[renames]), ordinary: mistake == nil && seed%4 == 0}
	first := release{versions: []version{{name: "v1", served: true, fields: slices.Clone(allFields)}}, storage: "v1"}
	s.add(d, first)
	// These have dice of their own, so that adding to them changes no seed's history.
	extras := dice{rand.New(rand.NewPCG(seed, 2))}
	s.repeats, s.mutator = extras.oneIn(3), pick(extras, "", "", addsALabel)
	installers := dice{rand.New(rand.NewPCG(seed, 3))}
	if installers.oneIn(4) {
		s.helm = pick(installers, harness.HelmVersions...)
	}
	switch {
	case mistake != nil:
		s.mistake = mistake.name
		mistake.plan(&s, d)
	case s.ordinary:
		s.follows = pick(d, plain, informed)
		s.planOrdinary(d, renames)
		lasting := slices.DeleteFunc(s.live().served(), func(name string) bool { return !s.next.version(name).served })
		s.addHolders(extras, lasting)
		s.policyNames = pick(installers, append(lasting, "*")...)
	default:
		s.follows = pick(d, plain, informed, "", "")
		s.planAnything(d, renames)
		s.addHolders(extras, s.live().served())
		s.policyNames = pick(installers, append(s.live().served(), "", "", "*")...)
		if extras.oneIn(6) {
			s.mutator = replacesColor
		}
	}
	return s
}

// addHolders may add a child and a Helm record, each of which names one of the versions.
func (s *scenario) addHolders(d dice, versions []string) {
	s.childNames, s.recordNames = pick(d, append(versions, "")...), pick(d, append(versions, "")...)
}

// repairs reports whether TestChanges breaks the CRD and repairs it, in place of an upgrade.
func (s *scenario) repairs(seed uint64) bool { return s.mistake == "" && seed%3 == 0 }

// isRetried reports whether, in TestChanges, an applier keeps trying the release while upgrade runs.
func (s *scenario) isRetried(seed uint64) bool { return s.helm == "" && !s.repairs(seed) && seed%5 < 3 }

func (s *scenario) live() release { return s.history[len(s.history)-1].release }

func (s *scenario) end(e ending) { s.history[len(s.history)-1].ending = e }

func (s *scenario) add(d dice, r release) {
	e := era{release: r}
	for i, object := range objectNames {
		for _, manager := range managerNames {
			// The first object is never written again, and the last may never be written at all.
			if first := len(s.history) == 0; first && (i == 0 || i == 1 && d.oneIn(2)) || !first && i > 0 && d.oneIn(3) {
				e.writes = append(e.writes, write{object, manager, pick(d, r.served()...)})
			}
		}
	}
	s.history = append(s.history, e)
}

// planOrdinary goes some of the way by which v2 replaces v1: added, stored, v1 unserved, v1 removed.
func (s *scenario) planOrdinary(d dice, renames bool) {
	const added, stored, unserved, removed = 0, 1, 2, 3
	r, last := s.live(), pick(d, added, stored, unserved, removed, removed, removed)
	for stage := added; ; stage++ {
		r = r.clone()
		switch stage {
		case added:
			defaults := d.oneIn(2)
			r.versions[0].defaults = defaults
			r.versions = append(r.versions, version{name: "v2", served: true, fields: append(slices.Clone(allFields), "unused"), defaults: defaults})
			r.webhook = when(renames || d.oneIn(4), "faithful")
		case stored:
			r.storage = "v2"
		case unserved:
			r.versions[0].served = false
		case removed:
			r.versions, r.webhook = r.versions[1:], ""
		}
		if s.next = r; stage == last {
			return
		}
		if stage != stored && d.oneIn(2) {
			continue // The next release brings this change too.
		}
		if stage == unserved && r.webhook != "" {
			s.end(relabelled) // Only a served version shows where a webhook has moved a manager's fields.
		}
		s.add(d, r)
		s.end(pick(d, nothing, nothing, migrated, builtInSucceeded))
	}
}

func (s *scenario) planAnything(d dice, renames bool) {
	r := s.live()
	for i := range pick(d, 0, 1, 1, 1, 2, 2, 3) {
		r = r.clone()
		if i == 0 {
			r.addVersion(d, renames)
		} else {
			r.change(d, renames)
		}
		if d.oneIn(2) {
			r.storage = r.versions[len(r.versions)-1].name
		}
		s.add(d, r)
		s.end(pick(d, nothing, nothing, nothing, migrated, relabelled, rewrittenByHand, trimmedByHand, builtInSucceeded, builtInFailed))
	}
	s.next = r.clone()
	for range pick(d, 1, 1, 2) {
		switch n := d.IntN(20); {
		case n < 7 && len(s.next.versions) > 1:
			s.next.removeVersion(d)
		case n < 10 && s.next.webhook != "":
			s.next.webhook = ""
		case n == 17, n == 18:
			s.next.versions[d.IntN(len(s.next.versions))].constraint = pick(d, constraints...)
		case n == 19:
			s.next.flaw = pick(d, flaws...)
		default:
			s.next.change(d, renames)
		}
	}
}

// change makes an edit that the API server accepts whatever is stored.
func (r *release) change(d dice, renames bool) {
	v := &r.versions[d.IntN(len(r.versions))]
	switch d.IntN(9) {
	case 0, 1:
		r.addVersion(d, renames)
	case 2:
		r.storage = v.name
	case 3:
		v.served = !v.served || len(r.served()) == 1
	case 4, 5:
		v.dropField(d)
	case 6:
		v.fields = slices.Clone(allFields)
	case 7:
		v.defaults = !v.defaults
	case 8:
		r.webhook = pick(d, "", "faithful", "successor", "lossyUp", "lossyDown")
	}
}

func (v *version) dropField(d dice) {
	field := pick(d, allFields...)
	v.fields = slices.DeleteFunc(v.fields, func(name string) bool { return name == field })
}

func (r *release) addVersion(d dice, renames bool) {
	name := map[string]string{"v1": "v2", "v2": "v3"}[r.versions[len(r.versions)-1].name]
	if name == "" {
		return
	}
	added := version{name: name, served: !d.oneIn(10), fields: slices.Clone(allFields), defaults: d.oneIn(5)}
	if d.oneIn(3) {
		added.dropField(d)
	}
	r.versions = append(r.versions, added)
	if r.webhook == "" && (renames || d.oneIn(4)) {
		r.webhook = pick(d, "faithful", "faithful", "faithful", "lossyUp", "lossyDown")
	}
}

func (r *release) removeVersion(d dice) {
	i := pick(d, 0, 0, 0, len(r.versions)-1)
	r.versions = slices.Delete(r.versions, i, i+1)
	if r.version(r.storage).name == "" {
		r.storage = r.versions[0].name
	}
	if len(r.served()) == 0 {
		r.versions[0].served = true
	}
}

func (s *scenario) String() (text string) {
	for _, e := range s.history {
		text += fmt.Sprintf("%s\n    writes %v %s\n", e.release, e.writes, e.ending)
	}
	return fmt.Sprintf("%s %s\n%snext: %s\nrepeats: %t, admission: %q, child: %q, record: %q, policy: %q, Helm: %q",
		s.group, s.mistake, text, s.next, s.repeats, s.mutator, s.childNames, s.recordNames, s.policyNames, s.helm)
}
