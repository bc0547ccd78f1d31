package preflight

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/svm-controller/svm-controller/internal/apierror"
)

// concurrentLists is how many CRDs are read at once.
const concurrentLists = 8

var errNotServed = errors.New("the CRD serves no version")

// Cluster reads CRDs and their objects.
type Cluster struct {
	crds     apiextensionsclient.CustomResourceDefinitionInterface
	objects  dynamic.Interface
	metadata metadata.Interface
}

// New returns a reader of the cluster at config.
func New(config *rest.Config) (*Cluster, error) {
	crds, err := apiextensionsclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	meta, err := metadata.NewForConfig(config)
	return &Cluster{crds: crds.CustomResourceDefinitions(), objects: objects, metadata: meta}, err
}

// Check returns, for each CRD in turn, what would go wrong if it were applied.
func (c *Cluster) Check(ctx context.Context, crds []*apiextensionsv1.CustomResourceDefinition) ([]Report, error) {
	reports := make([]Report, len(crds))
	var group errgroup.Group
	group.SetLimit(concurrentLists)
	for i, crd := range crds {
		group.Go(func() error {
			live, err := c.crds.Get(ctx, crd.Name, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			reports[i] = Report{Name: crd.Name, Verdict: Fine, Installed: err == nil}
			reports[i].add(schemaFindings(definition{crd})...)
			if reports[i].Installed && reports[i].Verdict == Fine {
				c.checkUpgrade(ctx, upgrade{live: definition{live}, next: definition{crd}}, &reports[i])
			}
			return ctx.Err()
		})
	}
	return reports, group.Wait()
}

func schemaFindings(next definition) []Finding {
	for _, version := range next.versions() {
		if _, _, err := next.structuralOf(version); err != nil {
			return []Finding{{Verdict: Incompatible, Reason: ReasonInvalidSchema, Message: fmt.Sprintf("the API server would refuse the schema of %s: %v", version, err)}}
		}
	}
	return nil
}

func (c *Cluster) checkUpgrade(ctx context.Context, u upgrade, report *Report) {
	report.add(u.versionFindings()...)
	inspection := &inspection{upgrade: u, problems: tally{}, countOnly: report.Verdict == Incompatible}
	err := c.inspect(ctx, inspection)
	report.Objects = inspection.objects
	if inspection.countOnly {
		report.Findings[0].Objects, report.Findings[0].Examples = inspection.objects, inspection.examples
	}
	report.add(inspection.problems.findings()...)
	for _, version := range inspection.unchecked {
		report.add(Finding{Verdict: Fine, Reason: ReasonNotChecked, Message: fmt.Sprintf(
			"objects were not checked against %s, which only the conversion webhook can produce. After the upgrade, migrate --dry-run checks them", version)})
	}
	if err != nil {
		report.add(Finding{Verdict: Unknown, Reason: ReasonNotChecked, Message: "the objects could not be checked: " + apierror.Message(err)})
	}
	if report.Verdict == Blocked {
		report.Command = "kubectl svm migrate " + report.Name
		if inspection.needsRelabel {
			report.Command += " --managed-fields=Relabel"
		}
	}
}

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

// each visits every item of a list, read in pages.
func each[T runtime.Object](ctx context.Context, list pager.ListPageFunc, visit func(T)) error {
	pages := pager.New(list)
	pages.PageSize, pages.PageBufferSize = 250, 1
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		item, ok := object.(T)
		if !ok {
			return fmt.Errorf("the list holds an unexpected %T", object)
		}
		visit(item)
		return nil
	})
}
