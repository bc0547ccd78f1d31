package upgrade

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// quiet outlasts the 2 s for which references-controller gathers changes.
const quiet = 3 * time.Second

// referencesOnly leaves out the controllers that poll.
var referencesOnly = []string{"--controllers=references-controller", "--references-backoff=1s"}

// ownCluster is for a test with a controller, which acts on all of it.
func ownCluster(t *testing.T, options harness.Options) *harness.T {
	t.Parallel()
	h := harness.New(t, options)
	h.Install()
	return h
}

// event returns a check that an object has an Event with this reason and all of these texts.
func (a app) event(name, reason string, texts ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		events, err := a.Kube.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range events.Items {
			lacks := func(text string) bool { return !strings.Contains(event.Message, text) }
			if strings.Contains(event.InvolvedObject.Name, name) && !slices.ContainsFunc(texts, lacks) {
				return nil
			}
			seen = append(seen, event.InvolvedObject.Name+": "+event.Message)
		}
		return fmt.Errorf("%s has no Event %s with %q among %q", name, reason, texts, seen)
	}
}

// storeV2 leaves only references in the way of a release that drops v1.
func (a app) storeV2(crd *definition) {
	a.install(serverSide, crd)
	expect(a.t, a.Plugin("migrate", a.widgets.Name(), "--settle-period=2s"), done)
}

func (a app) revision(number string) *corev1.Secret {
	record, err := a.Kube.CoreV1().Secrets(a.namespace).Get(a.t.Context(), "sh.helm.release.v1.shop."+number, metav1.GetOptions{})
	a.Must(err)
	return record
}

func TestMainPathReferencesController(t *testing.T) {
	c := ownCluster(t, harness.Options{})
	early, late := appIn(t, c), helm{appIn(t, c), harness.HelmVersions[1], "secret"}
	early.adopt("v1", early.begin(serverSide, early.crd("v1*"))[early.namespace+"/one"])
	late.installTwice()
	late.adopt("v1", late.Snapshot(late.widgets.GVR("v1"))[late.namespace+"/one"])
	early.install(serverSide, early.crd("v1 v2*"))
	late.install(serverSide, late.crd("v1 v2*"))
	expect(t, c.Plugin("migrate", "--stale", "--settle-period=2s"), done)
	early.install(serverSide, early.crd("v2*"))
	original := late.revision("v1")

	c.StartController(referencesOnly...)
	c.Eventually(early.event(early.widgets.Name(), "ReferencesMoved", "ownerReferences of 1 object"))
	early.expectChildNames("v2")
	late.expectChildNames("v1")

	late.install(serverSide, late.crd("v2*"))
	c.Eventually(late.event(late.widgets.Name(), "ReferencesMoved", "2 records of Helm", "Secrets in svm-backups"))
	late.expectChildNames("v2")
	copies := c.Kubectl("get", "secrets", "--namespace=svm-backups", `--output=go-template={{range .items}}{{.data.objects | base64decode}}{{end}}`)
	if !strings.Contains(copies, asJSON(late.app, original.Data)) || strings.Contains(copies, `"name":"child"`) {
		t.Errorf("want the records saved, and no child: %s", copies)
	}
	late.expectWorks("v2")

	// A CRD that changes otherwise is no cause for a scan, and neither is time.
	c.Eventually(func(context.Context) error {
		if requests := c.Audit(harness.ControllerUser); time.Since(requests[len(requests)-1].Received) < quiet {
			return fmt.Errorf("it has just sent %s", requests[len(requests)-1].RequestURI)
		}
		return nil
	})
	before := len(c.Audit(harness.ControllerUser))
	early.install(serverSide, early.crd("v2* v3"))
	c.Consistently(quiet, func(context.Context) error {
		if requests := c.Audit(harness.ControllerUser); len(requests) > before {
			return fmt.Errorf("it is idle, and has sent %s", requests[before].RequestURI)
		}
		return nil
	})
}

func TestReferencesControllerLosesNothing(t *testing.T) {
	c := ownCluster(t, harness.Options{NoAudit: true})
	frozen, ruled := appIn(t, c), appIn(t, c)
	renamed, converted := helm{appIn(t, c), harness.HelmVersions[0], "secret"}, helm{appIn(t, c), harness.HelmVersions[0], "configmap"}
	frozen.adopt("v1", frozen.begin(serverSide, frozen.crd("v1*"))[frozen.namespace+"/one"])
	frozen.storeV2(frozen.crd("v1 v2*"))
	frozen.Apply(frozen.policy("resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}]", "object.metadata.name != 'child'"))
	ruled.install(serverSide, ruled.crd("v1 v2*"))
	ruled.Apply(ruled.noRed("v1"))
	hook := renamed.renaming()
	for _, h := range []helm{renamed, converted} {
		h.installTwice()
		h.storeV2(h.crd("v1 v3*=size,shade", hook))
	}
	original := renamed.revision("v1")

	endpoint := c.NewEndpoint()
	c.StartController(endpoint.Flags(referencesOnly...)...)
	metrics := func(lines ...string) func(context.Context) error {
		return endpoint.Answers(c.Config.BearerToken, "/metrics", http.StatusOK, lines...)
	}
	dangling := func(a app, count int) string {
		return fmt.Sprintf("svm_crd_dangling_references{crd=%q} %d", a.widgets.Name(), count)
	}
	c.Eventually(metrics("svm_references_scan_complete 1"))
	frozen.install(serverSide, frozen.crd("v2*"))
	ruled.install(serverSide, ruled.crd("v2*"))
	renamed.install(serverSide, renamed.crd("v3*=size,shade"))
	converted.install(serverSide, converted.crd("v1- v3*=size,shade", hook))

	c.Eventually(frozen.event(frozen.widgets.Name(), "DanglingReferences", "configmaps "+frozen.namespace+"/child", "denied"))
	c.Eventually(ruled.event(ruled.widgets.Name(), "DanglingAdmissionRules", ruled.namespace, "kubectl svm status"))
	c.Eventually(renamed.event(renamed.widgets.Name(), "DanglingReferences", "spec.color", "kubectl svm repair "+renamed.widgets.Name()))
	c.Eventually(converted.event(converted.widgets.Name(), "ReferencesMoved", "2 records of Helm"))
	c.Eventually(metrics(dangling(frozen, 1), dangling(ruled, 1), dangling(renamed.app, 2)))
	if renamed.revision("v1").ResourceVersion != original.ResourceVersion {
		t.Error("a record was moved although a rollback to it would drop its color")
	}
	converted.expectWorks("v3")

	expect(t, renamed.repair(), failed, "a rollback to them would drop it", allowLoss)
	expect(t, renamed.repair(allowLoss), done)
	c.Kubectl("delete", "validatingadmissionpolicy", frozen.namespace, ruled.namespace)
	c.Eventually(func(ctx context.Context) error {
		text, err := endpoint.Get(ctx, c.Config.BearerToken, "/metrics", http.StatusOK)
		if _, left, found := strings.Cut(text, "\nsvm_crd_dangling_references"); found {
			return fmt.Errorf("the metric still has %.100s", left)
		}
		return err
	})
	frozen.expectChildNames("v2")
}

func TestReferencesControllerWaitsForHelm(t *testing.T) {
	c := ownCluster(t, harness.Options{NoAudit: true})
	h := helm{appIn(t, c), harness.HelmVersions[0], "secret"}
	h.installTwice()
	h.adopt("v1", h.Snapshot(h.widgets.GVR("v1"))[h.namespace+"/one"])
	h.storeV2(h.crd("v1 v2*"))
	setStatus := func(status string) {
		c.Kubectl("label", "secret", "sh.helm.release.v1.shop.v2", "--namespace", h.namespace, "--overwrite", "status="+status)
	}
	setStatus("pending-upgrade")
	original := h.revision("v1")
	h.install(serverSide, h.crd("v2*"))

	c.StartController("--controllers=references-controller", "--references-backoff=1h")
	c.Eventually(h.event(h.widgets.Name(), "ReferencesMoved", "ownerReferences of 1 object"))
	c.Consistently(quiet, func(context.Context) error {
		if h.revision("v1").ResourceVersion != original.ResourceVersion {
			return fmt.Errorf("%s was written while its release is pending", original.Name)
		}
		return nil
	})
	setStatus("deployed")
	c.Eventually(h.event(h.widgets.Name(), "ReferencesMoved", "2 records of Helm"))
	h.expectWorks("v2")
}

func TestReferencesControllerSaysWhatItCannotSee(t *testing.T) {
	c := ownCluster(t, harness.Options{NoAudit: true})
	narrow, err := harness.RepoPath("deploy", "rbac", "narrow")
	c.Must(err)
	c.Kubectl("apply", "-k", narrow)
	a := appIn(t, c)
	a.install(serverSide, a.crd("v1 v2*"))
	endpoint := c.NewEndpoint()
	c.StartController(endpoint.Flags(referencesOnly...)...)
	c.Eventually(endpoint.Answers(c.Config.BearerToken, "/metrics", http.StatusOK, "svm_references_scan_complete 0"))
	a.install(serverSide, a.crd("v2*"))
	c.Eventually(a.event(a.widgets.Name(), "ReferencesNotSeen", "no permission", "kubectl svm repair "+a.widgets.Name()))
}
