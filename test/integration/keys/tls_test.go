package keys

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/svm-controller/svm-controller/test/harness"
)

// foundOverTLS puts a listener that demands a client certificate in front of etcd.
func foundOverTLS(t *testing.T, h *harness.T) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	h.Must(err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	h.Must(err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert, NextProtos: []string{"h2"}})
	h.Must(err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer func() { _ = client.Close() }()
				etcd, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(h.EtcdURL, "http://"))
				if err != nil {
					return
				}
				defer func() { _ = etcd.Close() }()
				go func() { _, _ = io.Copy(client, etcd) }()
				_, _ = io.Copy(etcd, client)
			}()
		}
	}()
	certFile := h.WriteFile("*.crt", certPEM)
	expectMention(t, verify(t, h, h.Config, notSafe, "secrets", "--key", "k2", "--etcd-servers", "https://"+listener.Addr().String(),
		"--etcd-cafile", certFile, "--etcd-certfile", certFile, "--etcd-keyfile", h.WriteFile("*.key", keyPEM)), needleName)
}
