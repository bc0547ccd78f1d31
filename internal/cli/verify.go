package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/census"
	"github.com/svm-controller/svm-controller/internal/proof"
)

type verifyCommand struct {
	*app
	keys   keyFlags
	etcd   census.EtcdConfig
	format outputFormat
}

func newVerifyCommand(a *app) *cobra.Command {
	v := &verifyCommand{app: a}
	cmd := &cobra.Command{
		Use:   "verify [RESOURCE...]",
		Short: "Say whether the old key or version is safe to drop, without writing anything",
		Long: `Count the objects under each key, and say whether the old one is safe to drop.
With --etcd-servers, count storage versions too. Nothing is written.

Exit codes: 0 safe; 1 not safe; 2 wrong usage; 3 unknown.`,
		Example: `  kubectl svm verify secrets --key k2
  kubectl svm verify --encryption-config encryption.yaml
  kubectl svm verify widgets.example.com --etcd-servers https://127.0.0.1:2379 \
    --etcd-cafile ca.crt --etcd-certfile client.crt --etcd-keyfile client.key`,
		ValidArgsFunction: a.completeResources,
		RunE:              func(cmd *cobra.Command, args []string) error { return v.run(cmd.Context(), args) },
	}
	v.keys.addFlags(cmd.Flags())
	v.etcd.AddFlags(cmd.Flags())
	v.format.addFlag(cmd)
	return cmd
}

func (v *verifyCommand) validate(names []string) error {
	if err := v.keys.load(v.In); err != nil {
		return err
	}
	switch {
	case len(names) == 0 && v.keys.file == nil:
		return usageErrorf("say what to verify: RESOURCE... or --encryption-config")
	case !v.keys.given() && len(v.etcd.Servers) == 0:
		return usageErrorf("name the new key with --key, --kms-key-id or --encryption-config, or give --etcd-servers to verify storage versions")
	}
	if err := v.etcd.Validate(); err != nil {
		return usageError(err)
	}
	return nil
}

func (v *verifyCommand) run(ctx context.Context, names []string) error {
	if err := v.validate(names); err != nil {
		return err
	}
	config, err := v.restConfig()
	if err != nil {
		return err
	}
	resolver, err := v.newResolver(config)
	if err != nil {
		return err
	}
	prover, err := proof.New(config, v.etcd)
	if err != nil {
		return err
	}
	defer func() { _ = prover.Close() }()

	var scope proof.Scope
	if len(names) > 0 {
		err = v.addNamed(ctx, &scope, resolver, names)
	} else {
		err = v.addFile(ctx, &scope, resolver.catalog, prover)
	}
	if err != nil {
		return err
	}
	report, err := prover.Verify(ctx, scope, func(s proof.Subject) { fmt.Fprintf(v.ErrOut, "Counting %s\n", safeText(s.Resource.String())) })
	if err != nil {
		return err
	}
	if err := v.print(v.format, newVerifyResult(report, v.keys.given(), scope.File != nil)); err != nil {
		return err
	}
	return exitWith(map[proof.Safety]int{proof.Safe: exitOK, proof.Unsafe: exitFailed, proof.Unknown: exitUnknown}[report.Verdict])
}

func (v *verifyCommand) add(scope *proof.Scope, resource catalog.Resource) {
	store := catalog.Store(resource.GVR.GroupResource())
	if !slices.ContainsFunc(scope.Subjects, func(s proof.Subject) bool { return catalog.Store(s.Resource.GVR.GroupResource()) == store }) {
		scope.Subjects = append(scope.Subjects, proof.Subject{Resource: resource, Expect: v.keys.expectation(store)})
	}
}

func (v *verifyCommand) addNamed(ctx context.Context, scope *proof.Scope, resolver *resolver, names []string) error {
	for name := range strings.SplitSeq(strings.Join(names, ","), ",") {
		if name == "" {
			return usageErrorf("a resource's name is empty")
		}
		gvr, err := resolver.resolve(ctx, name)
		if errors.Is(err, errNoSuchResource) || meta.IsAmbiguousError(err) {
			return usageError(err)
		}
		if err != nil {
			return err
		}
		resource, err := resolver.catalog.Lookup(ctx, gvr)
		if err != nil {
			return err
		}
		if len(resource.MissingVerbs()) > 0 {
			return usageErrorf("%s is not stored in etcd", resource)
		}
		v.add(scope, resource)
	}
	return nil
}

// addFile also takes in what the servers encrypt and the file leaves out: loading the file would make that unreadable.
func (v *verifyCommand) addFile(ctx context.Context, scope *proof.Scope, resources *catalog.Catalog, prover *proof.Prover) error {
	stores, unreadable, err := resources.Stores(ctx)
	if err != nil {
		return err
	}
	encrypted, err := prover.EncryptedResources(ctx)
	if err != nil {
		return err
	}
	covered, unreachable := v.keys.file.Select(stores, unreadable)
	scope.File, scope.Unreachable = v.keys.file, unreachable
	for _, store := range covered {
		v.add(scope, store)
	}
	for _, store := range stores {
		if slices.Contains(encrypted, store.String()) && len(store.MissingVerbs()) == 0 {
			v.add(scope, store)
		}
	}
	if scope.File.HasWildcard() {
		scope.Unreachable = append(scope.Unreachable, v.unservedCRDs(ctx, stores)...)
	}
	return nil
}

// unservedCRDs names the covered CRDs that discovery leaves out. Their objects are still stored.
func (v *verifyCommand) unservedCRDs(ctx context.Context, stores []catalog.Resource) (names []string) {
	client, err := connect(v.app, metadata.NewForConfig)
	if err != nil {
		return []string{err.Error()}
	}
	crds, err := client.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []string{fmt.Sprintf("CRDs that serve no version (%v)", err)}
	}
	for _, crd := range crds.Items {
		_, covered := v.keys.file.WriteKey(schema.ParseGroupResource(crd.Name))
		if covered && !slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.String() == crd.Name }) {
			names = append(names, crd.Name+" (its CRD serves no version)")
		}
	}
	return names
}
