package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"k8s.io/client-go/util/cert"
)

// namespaceVariable marks a test process that is in a network namespace of its own.
const namespaceVariable = "SVM_TEST_NETWORK_NAMESPACE"

const ownPort = 6443

// takeOwnAddress is needed because an EndpointSlice cannot hold a loopback address.
func (s *APIServer) takeOwnAddress(index int) error {
	if os.Getenv(namespaceVariable) == "" {
		return errors.New("OwnAddresses needs InNetworkNamespace, so that nothing listens on this machine's network")
	}
	address := netip.AddrFrom4([4]byte{192, 0, 2, byte(index + 1)})
	if err := addToLoopback(address, index); err != nil {
		return err
	}
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(address.String(), nil, []string{"kubernetes.default.svc"})
	if err != nil {
		return err
	}
	c := s.cluster
	certFile, certErr := c.WriteFile("serving-*.crt", certPEM)
	keyFile, keyErr := c.WriteFile("serving-*.key", keyPEM)
	s.CA, c.CA = certPEM, slices.Concat(c.CA, certPEM)
	s.port, s.URL = ownPort, fmt.Sprintf("https://%s:%d", address, ownPort)
	s.Flags = append([]string{
		"--bind-address=" + address.String(),
		"--advertise-address=" + address.String(),
		"--endpoint-reconciler-type=lease",
		"--tls-cert-file=" + certFile,
		"--tls-private-key-file=" + keyFile,
	}, s.Flags...)
	return errors.Join(certErr, keyErr)
}
