package rotation

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// The cases follow one another on one cluster, and each removes its cause.
func TestWhatWouldStopARotationIsFoundBeforeTheFirstDeploy(t *testing.T) {
	t.Parallel()
	widgets := harness.Widgets{Group: "rotation.example.com"}
	original := harness.Encrypt([]string{"secrets", widgets.Name()}, harness.AESCBC("k1"))
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	withEtcd := []string{"--etcd-servers", h.EtcdURL}
	run := func(name string, test func(*testing.T, *admin)) {
		t.Run(name, func(t *testing.T) { test(t, newAdmin(t, h.For(t), original)) })
	}
	wouldStart := func(a *admin, args ...string) {
		expect(a.t, a.Wait(a.rotate(append(args, "--dry-run")...)), fine)
	}

	run("a CRD that is not installed", func(_ *testing.T, a *admin) {
		a.refuses(unknown, nil, widgets.Name(), "--etcd-servers")
		wouldStart(a, withEtcd...)
	})
	h.InstallWidgets(widgets)
	h.SeedWidgets(widgets, "team", 2)

	run("objects of a CRD that serves no version", func(t *testing.T, a *admin) {
		serve := func(served bool) {
			h.UpdateCRD(widgets.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
				for i := range crd.Spec.Versions {
					crd.Spec.Versions[i].Served = served
				}
			})
			h.Eventually(func(context.Context) error { return discovered(h, widgets, served) })
		}
		serve(false)
		defer serve(true)
		a.refuses(failed, withEtcd, widgets.Name(), "no migration can rewrite them")
	})

	run("a webhook that replaces data", func(t *testing.T, a *admin) {
		hook := a.StartAdmissionWebhook(harness.Admission{
			Resource: harness.Secrets.GroupResource(),
			Mutate: func(*admissionv1.AdmissionRequest) string {
				return `[{"op": "replace", "path": "/data/value", "value": "b3RoZXI="}]`
			},
		})
		defer func() { a.Must(hook.Remove(t.Context())) }()
		a.refuses(failed, nil, "team/"+harness.SecretName(0), "--mutation")
		a.refuses(failed, []string{"--mutation=Allow"}, "--backup-dir")
		wouldStart(a, "--mutation=Allow", "--backup-dir", t.TempDir())
	})

	run("a user who may not write", func(_ *testing.T, a *admin) {
		a.Kubectl("create", "clusterrole", "reader", "--verb=get,list", "--resource=*.*")
		a.Kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader")
		a.Kubectl("create", "clusterrolebinding", "metrics", "--clusterrole=system:monitoring", "--user=reader")
		a.config = a.UserConfig("reader")
		a.Eventually(func(ctx context.Context) error {
			_, err := a.Cluster.Kubectl(ctx, "auth", "can-i", "get", "/metrics", "--as=reader")
			return err
		})
		a.refuses(failed, nil, "may not create the Lease", "may not delete the Lease")
	})

	run("a state file of 20 GB", func(t *testing.T, a *admin) {
		a.Must(os.WriteFile(a.file+".rotation", nil, 0o600))
		a.Must(os.Truncate(a.file+".rotation", 20<<30))
		expect(t, a.Wait(a.rotate()), badInput, "at most 8 MiB")
	})

	run("objects that would lose a field", func(t *testing.T, a *admin) {
		a.UpdateCRD(widgets.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
			delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
		})
		a.UpdateCRD(widgets.Name(), harness.StoreAs("v2"))
		a.refuses(failed, nil, "team/"+harness.WidgetName(0), "spec.color", "--pruning")
		wouldStart(a, "--pruning=Allow", "--backup-dir", t.TempDir())
	})
}

func discovered(h *harness.T, widgets harness.Widgets, want bool) error {
	lists, err := h.Kube.Discovery().ServerPreferredResources()
	found := slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool { return strings.HasPrefix(list.GroupVersion, widgets.Group) })
	if err == nil && found != want {
		return errors.New("discovery has not followed")
	}
	return err
}

func TestLongMainPathRotateNamesTheMissingFlag(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("team", 1, 16)
	code := failed
	if harness.KubernetesMinor(t) < firstMinorWithHash {
		code = unknown
	}
	newAdmin(t, h, harness.Encrypt([]string{"secrets"}, harness.Identity())).refuses(code, nil, "--encryption-provider-config")
}

func TestLessEvidenceNeverStartsARotation(t *testing.T) {
	t.Parallel()
	original := harness.EncryptSecrets("k1")
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	ask := func(t *testing.T, text string, decisive ...string) {
		a := newAdmin(t, h.For(t), text)
		a.ExpectNoWithLessEvidence(harness.Question{
			Args:       a.args("--deploy", "exit 9"),
			Decisive:   decisive,
			Sample:     6,
			Unchanged:  func(ctx context.Context) error { return a.untouched(ctx, text) },
			OneAtATime: true,
		})
	}
	t.Run("another cluster's file", func(t *testing.T) {
		ask(t, strings.Replace(original, harness.AESCBC("k1").Secret(), harness.AESCBC("elsewhere").Secret(), 1), "/metrics", "/leases")
	})
	t.Run("a webhook that replaces data", func(t *testing.T) {
		h.StartAdmissionWebhook(harness.Admission{
			Resource: harness.Secrets.GroupResource(),
			Mutate: func(*admissionv1.AdmissionRequest) string {
				return `[{"op": "replace", "path": "/data/value", "value": "b3RoZXI="}]`
			},
		})
		ask(t, original, "/secrets", "mutating")
	})
}
