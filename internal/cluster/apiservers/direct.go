package apiservers

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryv1 "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// A kubeconfig often names one API server of several. The functions here reach
// the others at the addresses that they publish for the kubernetes Service.

const (
	kubernetesService = "kubernetes"
	// serviceName is in every API server's certificate, for the clients in Pods.
	serviceName = "kubernetes.default.svc"
	// directTimeout is short, because from outside the cluster's network these addresses often do not answer at all.
	directTimeout = 5 * time.Second
	maxAddresses  = 32
)

// connectDirectly adds the servers that answer at their own addresses. It returns what stood in the way of any other.
func (p *Pool) connectDirectly(ctx context.Context) (failure string) {
	host, _, err := rest.DefaultServerUrlFor(p.config)
	if err != nil || host.Scheme != "https" || !verifiesWithOwnCA(p.config) {
		return "their own addresses are used only with a certificate authority in the kubeconfig"
	}
	addresses, err := p.publishedAddresses(ctx)
	if err != nil {
		return "their own addresses could not be read from the EndpointSlice default/kubernetes: " + apierror.Message(err)
	}
	found := make([]endpoint, len(addresses))
	errs := make([]error, len(addresses))
	var attempts sync.WaitGroup
	for i, address := range addresses {
		attempts.Go(func() {
			found[i], errs[i] = p.scrapeAt(ctx, address, cmp.Or(p.config.ServerName, host.Hostname()))
		})
	}
	attempts.Wait()

	var failures []string
	for i, server := range found {
		switch {
		case errs[i] != nil:
			failures = append(failures, fmt.Sprintf("%s: %s", safetext.Line(addresses[i]), apierror.Message(errs[i])))
		case indexOfProcess(p.servers, server.Metrics) >= 0:
			server.close()
		default:
			p.servers = append(p.servers, server)
		}
	}
	return strings.Join(failures, "; ")
}

func verifiesWithOwnCA(config *rest.Config) bool {
	hasCA := len(config.CAData) > 0 || config.CAFile != ""
	return hasCA && !config.Insecure
}

func (p *Pool) publishedAddresses(ctx context.Context) ([]string, error) {
	config := rest.CopyConfig(p.config)
	config.QPS = -1
	config.RateLimiter = nil
	client, err := discoveryv1.NewForConfigAndClient(config, p.servers[0].HTTP)
	if err != nil {
		return nil, err
	}
	slice, err := client.EndpointSlices(metav1.NamespaceDefault).Get(ctx, kubernetesService, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var addresses []string
	for _, port := range slice.Ports {
		for _, server := range slice.Endpoints {
			if port.Port != nil && len(server.Addresses) > 0 {
				addresses = append(addresses, net.JoinHostPort(server.Addresses[0], strconv.Itoa(int(*port.Port))))
			}
		}
	}
	return addresses[:min(len(addresses), maxAddresses)], nil
}

// scrapeAt sends credentials only to a server that is certified as an API server. A certificate for the
// address alone will not do: the cluster's authority signs those for kubelets too.
func (p *Pool) scrapeAt(ctx context.Context, address, kubeconfigName string) (endpoint, error) {
	server, err := p.scrapeAs(ctx, address, serviceName)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return p.scrapeAs(ctx, address, kubeconfigName)
	}
	return server, err
}

func (p *Pool) scrapeAs(ctx context.Context, address, serverName string) (endpoint, error) {
	config := rest.CopyConfig(p.config)
	config.ServerName = serverName
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: directTimeout}).DialContext
	}
	conn, err := newConn(config, address)
	if err != nil {
		return endpoint{}, err
	}
	server, err := p.scrapeOver(ctx, conn)
	if err != nil {
		conn.close()
	}
	return server, err
}

// redirected sends every request to one address. It changes the URL, and not the dialer, so that a proxy is still used.
type redirected struct {
	address string
	next    http.RoundTripper
}

func (r redirected) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Host = r.address
	return r.next.RoundTrip(request)
}
