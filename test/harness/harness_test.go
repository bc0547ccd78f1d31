package harness_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

var shared = harness.Share(harness.Options{APIServers: 2, Encryption: harness.EncryptSecrets("k1")}, nil)

func TestMain(m *testing.M) { os.Exit(shared.Run(m)) }

func TestEtcdShowsKeysAndSnapshotsShowChanges(t *testing.T) {
	h := shared.For(t)
	namespace := harness.UniqueName("keys")
	prefix := harness.SecretsPrefix + namespace + "/"
	h.SeedSecrets(namespace, 3, 16)
	before := h.Snapshot(harness.Secrets)

	second := h.Servers[1]
	h.Must(second.RotateKeys(t.Context(), harness.Encrypt([]string{"secrets"}, harness.Secretbox("k2"), harness.AESCBC("k1"), harness.Identity())))
	secrets := second.Dynamic.Resource(harness.Secrets).Namespace(namespace)
	secret, err := secrets.Update(t.Context(), before[namespace+"/"+harness.SecretName(0)], metav1.UpdateOptions{})
	h.Must(err)
	h.ExpectStored(prefix, map[string]int{"k1": 2, "k2": 1})
	if h.Cluster.ExpectStored(t.Context(), prefix, map[string]int{"k2": 3}) == nil {
		t.Error("ExpectStored overlooked two stale Secrets")
	}
	after := harness.Snapshot{namespace + "/" + secret.GetName(): secret}
	before = harness.Snapshot{namespace + "/" + secret.GetName(): before[namespace+"/"+secret.GetName()]}
	if diff := before.Diff(after); diff != "" {
		t.Errorf("a new resourceVersion counts as a difference:\n%s", diff)
	}
	secret.SetLabels(map[string]string{"touched": "yes"})
	if diff := before.Diff(after); !strings.Contains(diff, "touched") {
		t.Errorf("the difference lacks the new label:\n%s", diff)
	}
	// The first server cannot read the new key.
	h.Must(secrets.Delete(t.Context(), secret.GetName(), metav1.DeleteOptions{}))
}

func TestEtcdShowsVersions(t *testing.T) {
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "old", 2)
	h.SetStorageVersion(w, "v2")
	h.SeedWidgets(w, "new", 3)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 2, w.APIVersion("v2"): 3})
	h.ExpectStored("/registry/namespaces/default", map[string]int{"v1": 1})
}

func TestUsersAreAuthorizedAndAudited(t *testing.T) {
	h := shared.For(t)
	name := harness.UniqueName("user")
	for user, config := range map[string]*rest.Config{
		name:                                    h.UserConfig(name),
		"system:serviceaccount:default:" + name: h.ServiceAccountConfig("default", name),
	} {
		clients, err := harness.NewClients(config)
		h.Must(err)
		if _, err := clients.Kube.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("%s listed Secrets: %v", user, err)
		}
		h.Eventually(func(context.Context) error {
			entries := h.Audit(user)
			if !slices.ContainsFunc(entries, func(e harness.AuditEntry) bool {
				return e.Verb == "list" && e.ObjectRef.Resource == "secrets" && e.ResponseStatus.Code == http.StatusForbidden
			}) {
				return fmt.Errorf("the audit log of %s holds %v", user, entries)
			}
			return nil
		})
	}
}
