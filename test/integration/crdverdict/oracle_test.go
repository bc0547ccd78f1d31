package crdverdict_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// ability is something that was tried on the real server, and worked. Harm is to lose one.
type ability struct {
	object, does, what string
	// through is empty if no one version is meant.
	through string
}

const (
	shows    = "shows"
	keeps    = "keeps, when written back,"
	restores = "can be created again"
	accepts  = "accepts an apply by"
	releases = "lets its manager remove"
	finds    = "finds"
	denies   = "denies"
)

type abilities = sets.Set[ability]

// observe tries everything on every object. It puts the bytes in etcd back after each write, so that no try affects another.
func (s *subject) observe(ctx context.Context, r release) (abilities, error) {
	can := abilities{}
	for _, version := range r.served() {
		if _, err := s.client(version).List(ctx, metav1.ListOptions{Limit: 100}); err == nil {
			can.Insert(ability{"the resource", shows, "a list", version}, ability{"the resource", shows, "a list", ""})
		}
	}
	for name, managers := range s.applied {
		for _, version := range r.served() {
			if err := s.tryVersion(ctx, can, name, version); err != nil {
				return nil, err
			}
		}
		for manager, known := range managers {
			if err := s.tryManager(ctx, can, name, manager, r.versionFor(known)); err != nil {
				return nil, err
			}
		}
	}
	for _, version := range r.served() {
		if s.policyNames != "" && !s.admitsForbidden(ctx, version) {
			can.Insert(ability{"the policy", denies, "what it should", version})
		}
	}
	return can, s.tryHolders(ctx, can)
}

func (s *subject) tryVersion(ctx context.Context, can abilities, name, version string) error {
	client := s.client(version)
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ctx.Err()
	}
	text, _ := object.MarshalJSON() // It was decoded from JSON.
	for _, value := range append(s.valuesIn(text), "itself") {
		can.Insert(ability{name, shows, value, version}, ability{name, shows, value, ""})
	}
	// An update tolerates invalid fields that it leaves alone. A restore from a backup does not.
	object.Object["metadata"] = map[string]any{"name": "copy"}
	if _, err := client.Create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
		can.Insert(ability{name, restores, "", version})
	}
	stored, written, err := s.storedAfter(ctx, name, func() error {
		for round := range 2 { // The second write starts from what the first has stored.
			object, err := client.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			object.SetLabels(map[string]string{"round": fmt.Sprint(round)})
			if _, err := client.Update(ctx, object, metav1.UpdateOptions{FieldManager: "editor"}); err != nil {
				return err
			}
		}
		return nil
	})
	if written {
		for _, value := range append(stored, "itself") {
			can.Insert(ability{name, keeps, value, version})
		}
	}
	return err
}

func (s *subject) tryManager(ctx context.Context, can abilities, name, manager string, v version) error {
	_, written, err := s.storedAfter(ctx, name, func() error { return s.apply(ctx, v, name, manager, fieldsOf[manager]) })
	if err != nil {
		return err
	}
	if written {
		can.Insert(ability{name, accepts, manager, ""})
	}
	// A field that has lost its owner stays when that manager leaves it out. A schema may also require it.
	stored, written, err := s.storedAfter(ctx, name, func() error { return s.apply(ctx, v, name, manager, nil) })
	for _, field := range fieldsOf[manager] {
		if value := valueOf(name, field); !written || !slices.Contains(stored, value) {
			can.Insert(ability{name, releases, value, ""})
		}
	}
	return err
}

// storedAfter returns the values that etcd holds after a write, and undoes it.
func (s *subject) storedAfter(ctx context.Context, name string, write func() error) (values []string, written bool, _ error) {
	key := s.widgets().Prefix() + metav1.NamespaceDefault + "/" + name
	before, err := s.cluster.Etcd.Get(ctx, key)
	if err != nil || len(before.Kvs) == 0 {
		return nil, false, err
	}
	written = write() == nil
	after, err := s.cluster.Etcd.Get(ctx, key)
	if err != nil {
		return nil, false, err
	}
	_, err = s.cluster.Etcd.Put(ctx, key, string(before.Kvs[0].Value))
	return s.valuesIn(after.Kvs[0].Value), written, err
}

// lost returns what worked with one release, and does not with the next. A version that is no longer
// served is excused, and a new one must keep and accept what any old one did.
func lost(before, after abilities, live, next release) (harm []ability) {
	for had := range before {
		for _, version := range append(next.served(), "") {
			isNew := version != "" && !live.version(version).served && slices.Contains([]string{keeps, restores, denies}, had.does)
			if wanted := (ability{had.object, had.does, had.what, version}); (version == had.through || isNew) && !after.Has(wanted) {
				harm = append(harm, wanted)
			}
		}
	}
	return harm
}

func describe(harm []ability) []string {
	lines := sets.New[string]()
	for _, a := range harm {
		lines.Insert(strings.TrimSpace(fmt.Sprintf("no longer true: %s %s %s%s", a.object, a.does, a.what, when(a.through != "", " through "+a.through))))
	}
	return sets.List(lines)
}
