package preflight

import (
	"context"
	"errors"
	"fmt"

	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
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
