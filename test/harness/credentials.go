package harness

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// User names as the audit log shows them.
const (
	AdminUser      = "admin"
	ControllerUser = "system:serviceaccount:" + ControllerNamespace + ":" + controllerAccount
)

// ControllerNamespace holds the controller's ServiceAccount and Lease.
const ControllerNamespace = "svm-system"

const controllerAccount = "svm-controller"

// credentials are all bearer tokens, which pass through a TLS proxy where certificates would not.
type credentials struct {
	serving       tls.Certificate
	adminToken    string
	userSecret    string
	authenticator string
}

func (c *Cluster) createCredentials() error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return err
	}
	serving, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.CA = certPEM
	c.credentials = credentials{serving: serving, adminToken: rand.Text(), userSecret: rand.Text()}

	authenticator, err := c.Serve(http.HandlerFunc(c.reviewToken))
	if err != nil {
		return err
	}
	c.credentials.authenticator, err = c.WriteKubeconfig(c.config(authenticator.URL, ""))
	return errors.Join(err,
		os.WriteFile(c.path("tls.crt"), certPEM, 0o600),
		os.WriteFile(c.path("tls.key"), keyPEM, 0o600),
		os.WriteFile(c.path("accounts.key"), accountKey, 0o600),
		os.WriteFile(c.path("tokens.csv"), fmt.Appendf(nil, "%s,%s,1,system:masters\n", c.credentials.adminToken, AdminUser), 0o600),
	)
}

// reviewToken is the authentication webhook that accepts the tokens of UserConfig.
func (c *Cluster) reviewToken(w http.ResponseWriter, r *http.Request) {
	answerReview(w, r, func(review *authenticationv1.TokenReview) {
		encoded, ours := strings.CutPrefix(review.Spec.Token, c.credentials.userSecret)
		if decoded, err := base64.RawURLEncoding.DecodeString(encoded); ours && err == nil {
			names := strings.Split(string(decoded), "\n")
			review.Status.Authenticated = true
			review.Status.User = authenticationv1.UserInfo{Username: names[0], Groups: names[1:]}
		}
	})
}

// answerReview serves a webhook that replies with the request's own object, filled in.
func answerReview[Review any](w http.ResponseWriter, r *http.Request, fill func(*Review)) {
	var review Review
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fill(&review)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(&review) // The caller may have gone.
}

func (c *Cluster) config(url, token string) *rest.Config {
	return &rest.Config{
		Host:            url,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.CA},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
		// Compressing /metrics is a tenth of an API server's work in the tests.
		DisableCompression: !c.options.Realistic,
	}
}

// UserConfig authenticates as any user, who may do only what RBAC grants.
func (c *Cluster) UserConfig(name string, groups ...string) *rest.Config {
	names := strings.Join(append([]string{name}, groups...), "\n")
	return c.config(c.Config.Host, c.credentials.userSecret+base64.RawURLEncoding.EncodeToString([]byte(names)))
}

// ServiceAccountConfig authenticates with a real token of a ServiceAccount, created if it is missing.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	if err := c.EnsureNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	accounts := c.Kube.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err := ignoreExists(err); err != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	token, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return c.config(c.Config.Host, token.Status.Token), nil
}

// ControllerConfig authenticates as the shipped ServiceAccount.
func (c *Cluster) ControllerConfig(ctx context.Context) (*rest.Config, error) {
	return c.ServiceAccountConfig(ctx, ControllerNamespace, controllerAccount)
}

// Via returns a copy of config that connects to url: a proxy, a balancer or another API server.
func Via(url string, config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = url
	return config
}

// WriteKubeconfig saves config as a kubeconfig and returns its path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "svm"
	cluster := &clientcmdapi.Cluster{
		Server:                   config.Host,
		CertificateAuthorityData: config.CAData,
		DisableCompression:       config.DisableCompression,
	}
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	return c.WriteFile("kubeconfig-*", content)
}
