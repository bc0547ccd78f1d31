package preflight

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// inspection gathers what the objects of one CRD say about its upgrade.
type inspection struct {
	upgrade
	countOnly    bool
	objects      int
	examples     []string
	problems     tally
	needsRelabel bool
	unchecked    []string
}

func (c *Cluster) inspect(ctx context.Context, in *inspection) error {
	if in.live.readVersion() == "" {
		return errNotServed
	}
	changes, err := in.schemaChanges()
	if err != nil {
		return err
	}
	for _, source := range slices.Sorted(maps.Keys(changes)) {
		list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.objects.Resource(in.live.resource(source)).List(ctx, options)
		}
		err := each(ctx, list, func(object *unstructured.Unstructured) {
			name := cache.MetaObjectToName(object).String()
			if source == in.live.readVersion() {
				in.visit(name, object.GetManagedFields())
			}
			for _, change := range changes[source] {
				for _, p := range change.newProblems(ctx, object) {
					in.problems.add(p, name)
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// schemaChanges returns the schemas that differ, by the live version in which to read their objects.
func (in *inspection) schemaChanges() (map[string][]schemaChange, error) {
	changes := map[string][]schemaChange{in.live.readVersion(): nil}
	if in.countOnly {
		return changes, nil
	}
	for _, version := range in.checkedVersions() {
		source, baseline := in.source(version), version
		if !in.live.has(version) || version == in.next.storage() && source != "" {
			baseline = source // Every object is about to be stored in this version, whatever it did to them before.
		}
		switch {
		case in.live.has(baseline) && reflect.DeepEqual(in.live.schemaOf(baseline), in.next.schemaOf(version)):
		case source == "":
			in.unchecked = append(in.unchecked, version)
		default:
			after, err := in.next.compile(version)
			if err != nil {
				return nil, err
			}
			before, _ := in.live.compile(baseline) // Without a usable old schema, every problem counts as new.
			changes[source] = append(changes[source], schemaChange{before: before, after: after})
		}
	}
	return changes, nil
}

func (in *inspection) visit(name string, entries []metav1.ManagedFieldsEntry) {
	in.objects++
	if len(in.examples) < maxExamples {
		in.examples = append(in.examples, name)
	}
	for _, entry := range entries {
		version := versionOf(entry)
		if in.countOnly || in.next.has(version) {
			continue
		}
		in.needsRelabel = in.needsRelabel || !in.relabelledByDefault(version)
		in.problems.add(problem{verdict: Blocked, reason: ReasonManagedFields, message: fmt.Sprintf(
			"managedFields of %q name %s: without that version, server-side applies fail and other writes erase all field owners", entry.Manager, version)}, name)
	}
}

func versionOf(entry metav1.ManagedFieldsEntry) string {
	return schema.FromAPIVersionAndKind(entry.APIVersion, "").Version
}
