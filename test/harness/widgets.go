package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

// Widgets describes a CRD with the versions v1, where it is stored at first, and v2. Both have a
// status subresource and the fields spec.size, spec.color and status.ready.
type Widgets struct {
	// Group is made unique by InstallWidgets if it is empty.
	Group         string
	ClusterScoped bool
	// Conversion is nil for the strategy None.
	Conversion *apiextensionsv1.CustomResourceConversion
	// Edit changes the CRD before it is created.
	Edit func(*apiextensionsv1.CustomResourceDefinition)
}

// Name returns the CRD's name, which is also the resource as kubectl spells it.
func (w Widgets) Name() string { return "widgets." + w.Group }

// GVR returns the resource in one version.
func (w Widgets) GVR(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: w.Group, Version: version, Resource: "widgets"}
}

// APIVersion returns "GROUP/VERSION".
func (w Widgets) APIVersion(version string) string { return w.Group + "/" + version }

// Prefix returns where etcd keeps the objects.
func (w Widgets) Prefix() string { return "/registry/" + w.Group + "/widgets/" }

// WidgetName returns the name of the i-th seeded Widget. Names sort as their numbers do.
func WidgetName(i int) string { return fmt.Sprintf("widget-%06d", i) }

// Object returns a Widget to create. A cluster-scoped one ignores namespace.
func (w Widgets) Object(version, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": w.APIVersion(version),
		"kind":       "Widget",
		"spec":       map[string]any{"size": int64(1), "color": "blue"},
	}}
	object.SetName(name)
	if !w.ClusterScoped {
		object.SetNamespace(namespace)
	}
	return object
}

// CRD returns the definition, storing the given version.
func (w Widgets) CRD(storage string) *apiextensionsv1.CustomResourceDefinition {
	type properties = map[string]apiextensionsv1.JSONSchemaProps
	crd := &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: w.Name()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group:      w.Group,
			Names:      apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Singular: "widget", Kind: "Widget", ListKind: "WidgetList"},
			Scope:      apiextensionsv1.NamespaceScoped,
			Conversion: w.Conversion,
		},
	}
	if w.ClusterScoped {
		crd.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	for _, version := range []string{"v1", "v2"} {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: version == storage,
			Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
				Type: "object",
				Properties: properties{
					"spec":   {Type: "object", Properties: properties{"size": {Type: "integer"}, "color": {Type: "string"}}},
					"status": {Type: "object", Properties: properties{"ready": {Type: "boolean"}}},
				},
			}},
		})
	}
	if w.Edit != nil {
		w.Edit(crd)
	}
	return crd
}

// InstallWidgets creates the CRD, waits until it is served, and returns w with its group set.
func (c *Cluster) InstallWidgets(ctx context.Context, w Widgets) (Widgets, error) {
	w.Group = cmp.Or(w.Group, UniqueName("g")+".example.com")
	return w, c.InstallCRD(ctx, w.CRD("v1"))
}

// InstallCRD creates any CRD and waits until each of its served versions is.
func (c *Cluster) InstallCRD(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
	if _, err := c.Extensions.ApiextensionsV1().CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{}); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
		if err := c.WaitServed(ctx, resource); err != nil {
			return err
		}
	}
	return nil
}

// WaitServed waits until every running server lists a resource in discovery, which it does only
// once a CRD is established.
func (c *Cluster) WaitServed(ctx context.Context, resource schema.GroupVersionResource) error {
	return c.pollServers(ctx, func(_ context.Context, server *APIServer) error {
		list, err := server.Kube.Discovery().ServerResourcesForGroupVersion(resource.GroupVersion().String())
		if err == nil && !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return fmt.Errorf("%s is not in discovery", resource)
		}
		return err
	})
}

func (c *Cluster) pollServers(ctx context.Context, check func(context.Context, *APIServer) error) error {
	for _, server := range c.Servers {
		if server.Process.Exited() {
			continue
		}
		if err := Poll(ctx, Timeout, func(ctx context.Context) error { return check(ctx, server) }); err != nil {
			return fmt.Errorf("%s: %w", server.name, err)
		}
	}
	return nil
}

// SeedWidgets creates a namespace and n Widgets in it, through v1.
func (c *Cluster) SeedWidgets(ctx context.Context, w Widgets, namespace string, n int) error {
	if !w.ClusterScoped {
		if err := c.EnsureNamespace(ctx, namespace); err != nil {
			return err
		}
	}
	return c.Seed(ctx, w.GVR("v1"), n, func(i int) *unstructured.Unstructured { return w.Object("v1", namespace, WidgetName(i)) })
}

// CRD reads a CRD by name.
func (c *Cluster) CRD(ctx context.Context, name string) (*apiextensionsv1.CustomResourceDefinition, error) {
	return c.Extensions.ApiextensionsV1().CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
}

// UpdateCRD edits a CRD, without waiting for the servers to follow.
func (c *Cluster) UpdateCRD(ctx context.Context, name string, edit func(*apiextensionsv1.CustomResourceDefinition)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := c.CRD(ctx, name)
		if err != nil {
			return err
		}
		edit(crd)
		_, err = c.Extensions.ApiextensionsV1().CustomResourceDefinitions().Update(ctx, crd, metav1.UpdateOptions{})
		return err
	})
}

// StoreAs returns an edit for UpdateCRD that moves the storage version.
func StoreAs(version string) func(*apiextensionsv1.CustomResourceDefinition) {
	return func(crd *apiextensionsv1.CustomResourceDefinition) {
		for i := range crd.Spec.Versions {
			crd.Spec.Versions[i].Storage = crd.Spec.Versions[i].Name == version
		}
	}
}

// SetStorageVersion moves the storage version and waits until every running server really stores
// it, which it learns by creating and deleting a Widget in the default namespace.
func (c *Cluster) SetStorageVersion(ctx context.Context, w Widgets, version string) error {
	if err := c.UpdateCRD(ctx, w.Name(), StoreAs(version)); err != nil {
		return err
	}
	return c.pollServers(ctx, func(ctx context.Context, server *APIServer) error {
		probe := w.Object(version, metav1.NamespaceDefault, UniqueName("probe"))
		client := server.Dynamic.Resource(w.GVR(version)).Namespace(probe.GetNamespace())
		if _, err := client.Create(ctx, probe, metav1.CreateOptions{}); err != nil {
			return err
		}
		key := path.Join(w.Prefix(), probe.GetNamespace(), probe.GetName())
		return errors.Join(
			c.ExpectStored(ctx, key, map[string]int{w.APIVersion(version): 1}),
			client.Delete(ctx, probe.GetName(), metav1.DeleteOptions{}),
		)
	})
}

// FailBuiltInMigration sends the request with which kube-controller-manager 1.37 ends a failed migration to a version.
func (h *T) FailBuiltInMigration(w Widgets, version string) {
	h.tb.Helper()
	status := fmt.Appendf(nil, `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
status: {storedVersions: [%s], conditions: [{type: StorageMigrating, status: "False", reason: MigrationFailed}]}`, w.Name(), version)
	_, err := h.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(h.tb.Context(), w.Name(), types.ApplyPatchType, status,
		metav1.PatchOptions{FieldManager: "migration-runner-controller", Force: new(true)}, "status")
	h.Must(err)
}
