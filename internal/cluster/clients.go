// Package cluster has the one set of clients with which an operation reaches a cluster.
// Its subpackages read discovery, page through lists, wait, classify errors and talk to each API server.
package cluster

import (
	"errors"

	apiextensionsv1client "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

// Clients reach one cluster. They are safe for concurrent use, and none connects before it is used.
type Clients struct {
	// Config is what the clients were made from. It must not be changed.
	Config *rest.Config
	Clock  clock.Clock

	Catalog *catalog.Catalog
	// Discovery is for what Catalog does not read: short names, and the server's version.
	Discovery *discovery.DiscoveryClient
	// Direct sends each request once, and bounds the size of the reply.
	Direct        *metaclient.Client
	Metadata      metadata.Interface
	Dynamic       dynamic.Interface
	CRDs          apiextensionsv1client.CustomResourceDefinitionInterface
	Core          corev1client.CoreV1Interface
	Coordination  coordinationv1client.CoordinationV1Interface
	Authorization authorizationv1client.AuthorizationV1Interface
	// Servers holds a connection to each API server, until Close.
	Servers *apiservers.Pool
}

// NewClients returns the clients for the cluster at config.
func NewClients(config *rest.Config, clock clock.Clock) (*Clients, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	resources, catalogErr := catalog.NewForClient(config, httpClient)
	discoveryClient, discoveryErr := discovery.NewDiscoveryClientForConfig(config) // Its own HTTP client has a timeout.
	direct, directErr := metaclient.New(config)
	metadataClient, metadataErr := metadata.NewForConfigAndClient(config, httpClient)
	dynamicClient, dynamicErr := dynamic.NewForConfigAndClient(config, httpClient)
	extensions, extensionsErr := apiextensionsv1client.NewForConfigAndClient(config, httpClient)
	core, coreErr := corev1client.NewForConfigAndClient(config, httpClient)
	coordination, coordinationErr := coordinationv1client.NewForConfigAndClient(config, httpClient)
	authorization, authorizationErr := authorizationv1client.NewForConfigAndClient(config, httpClient)
	err = errors.Join(
		catalogErr, discoveryErr, directErr, metadataErr, dynamicErr, extensionsErr, coreErr, coordinationErr, authorizationErr)
	if err != nil {
		return nil, err
	}
	return &Clients{
		Config:        config,
		Clock:         clock,
		Catalog:       resources,
		Discovery:     discoveryClient,
		Direct:        direct,
		Metadata:      metadataClient,
		Dynamic:       dynamicClient,
		CRDs:          extensions.CustomResourceDefinitions(),
		Core:          core,
		Coordination:  coordination,
		Authorization: authorization,
		Servers:       apiservers.NewPool(config, clock),
	}, nil
}

// Close ends the connections to the API servers.
func (c *Clients) Close() { c.Servers.Close() }
