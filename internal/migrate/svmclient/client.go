// Package svmclient is the typed client and informer for the svm.dev API.
package svmclient

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Client reads and writes StorageVersionMigrations.
type Client = gentype.ClientWithList[*svmv1.StorageVersionMigration, *svmv1.StorageVersionMigrationList]

// New returns a client with a rate limiter of its own.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := svmv1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.GroupVersion = &svmv1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeJSON
	config.AcceptContentTypes = runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return gentype.NewClientWithList(svmv1.Plural, client, runtime.NewParameterCodec(scheme), metav1.NamespaceNone,
		func() *svmv1.StorageVersionMigration { return &svmv1.StorageVersionMigration{} },
		func() *svmv1.StorageVersionMigrationList { return &svmv1.StorageVersionMigrationList{} },
	), nil
}

// For returns the client of an operation.
func For(clients *cluster.Clients) (*Client, error) { return New(clients.Config) }

// List reads all migrations, in one request.
func List(ctx context.Context, clients *cluster.Clients) ([]svmv1.StorageVersionMigration, error) {
	client, err := For(clients)
	if err != nil {
		return nil, err
	}
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// NewInformer returns an informer over all migrations. It never resyncs.
func NewInformer(client *Client) cache.SharedIndexInformer {
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		WatchFuncWithContext: client.Watch,
	}, &svmv1.StorageVersionMigration{}, 0, cache.Indexers{})
}
