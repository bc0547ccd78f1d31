package upgrade

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

func (a app) record(version string) {
	a.Must(a.ApplyHelmRecord(a.t.Context(), a.namespace, "shop", a.manifest(version, "one", blue)))
}

func TestAListThatFailsIsRetriedAndThenUnknown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		path, unseen string
		fault        harness.Fault
	}{
		"a list":        {"/api/v1/secrets", "secrets", harness.Throttle(0)},
		"discovery":     {"/api/v1", "v1", harness.Fail(http.StatusInternalServerError)},
		"Helm's record": {"/secrets/" + harness.HelmRecordName("shop"), "sh.helm.release", harness.Fail(http.StatusServiceUnavailable)},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			a.install(serverSide, a.crd("v1 v2*"))
			a.record("v1")
			release := a.file(a.crd("v2*"))
			failing := func(times int64) *rest.Config {
				var seen atomic.Int64
				return a.through(func(r *http.Request) harness.Fault {
					own := !strings.Contains(r.URL.Path, "/namespaces/") || strings.Contains(r.URL.Path, "/"+a.namespace+"/")
					if own && strings.HasSuffix(r.URL.Path, c.path) && seen.Add(1) <= times {
						return c.fault
					}
					return nil
				})
			}
			expect(t, a.PluginAs(failing(1), "check", "-f", release), failed, "Helm release "+a.namespace+"/shop")
			expect(t, a.PluginAs(failing(1000), "check", "-f", release), unknown, "cannot be read: ", c.unseen)
			expect(t, a.unchanged(func() harness.Result { return a.PluginAs(failing(1000), "upgrade", "-f", release) }), unknown, allowUnsafe)
		})
	}
}

func TestUpgradeStopsForClientsOfADepartingVersion(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*"))
	a.apply("v1", "one", blue)
	before, release := a.Snapshot(a.widgets.GVR("v2")), a.crd("v1- v2*")
	expect(t, a.upgrade(release, "--dry-run"), done, `"gitops" last wrote through v1`)

	watch, err := a.Dynamic.Resource(a.widgets.GVR("v1")).Watch(t.Context(), metav1.ListOptions{})
	a.Must(err)
	defer watch.Stop()
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, allowLoss) }), failed, "clients are watching v1", allowUnsafe)
	expect(t, a.upgrade(release, allowUnsafe), done, "clients are watching v1")
	a.expectArrived(before, release, blueJSON)
}

func TestARepairThatHasNotSeenEverythingIsNoSuccess(t *testing.T) {
	a := newApp(t)
	before := a.begin(serverSide, a.crd("v1*"))
	a.adopt("v1", before[a.namespace+"/one"])
	a.strand(a.crd("v1 v2*"), a.crd("v2*"))
	blind := a.through(func(r *http.Request) harness.Fault {
		if r.URL.Path == "/api/v1/configmaps" {
			return harness.Fail(http.StatusForbidden)
		}
		return nil
	})
	expect(t, a.PluginAs(blind, "repair", a.widgets.Name(), settle), unknown, "no permission: configmaps")
	a.expectArrived(before, a.crd("v2*"), blueJSON)
	expect(t, a.repair(), done)
	a.expectChildNames("v2")
}

func TestNoFineRestsOnAWatchCacheThatHidesAnObject(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	object, record := appIn(t, h), appIn(t, h)
	object.install(serverSide, object.crd("v1*"))
	object.apply("v1", "one", "{size: 1}")
	record.install(serverSide, record.crd("v1 v2*"))
	releases := map[*app]*definition{&object: object.crd("v1*=size"), &record: record.crd("v2*")}
	h.RestartEtcd()
	for a, release := range releases {
		expect(t, a.Plugin("check", "-f", a.file(release)), done)
	}

	uncompared := object.through(func(r *http.Request) harness.Fault {
		if r.URL.Query().Get("resourceVersionMatch") != "" {
			return harness.Fail(http.StatusBadRequest)
		}
		return nil
	})
	harmless := object.file(object.crd("v1*=size,color,note"))
	expect(t, object.PluginAs(uncompared, "check", "-f", harmless), unknown, "restart the API server")

	object.apply("v1", "two", blue)
	record.record("v1")
	h.HideFromCache(func() {
		h.Kubectl("delete", object.widgets.Name(), "two", "-n", object.namespace)
		h.Kubectl("delete", "secret", harness.HelmRecordName("shop"), "-n", record.namespace)
	})
	for a, release := range releases {
		for _, args := range [][]string{{"check"}, {"upgrade", "--dry-run", allowUnsafe, "--min-assurance=Assumed"}} {
			if result := a.Plugin(append(args, "-f", a.file(release))...); result.ExitCode == done || !strings.Contains(result.Stdout+result.Stderr, "etcd was restored") {
				t.Errorf("%s", result)
			}
		}
	}

	// The advice is to restart the API server, which lets the true answer through.
	expect(t, record.Plugin("check", "-f", record.file(releases[&record])), unknown, "estart")
	h.Must(h.Servers[0].Restart(t.Context()))
	expect(t, object.PluginAs(uncompared, "check", "-f", harmless), done)
	expect(t, record.upgrade(releases[&record]), done, "1 record of Helm")
}

// Each case has one reason for its no, so that a run which misses that reason says yes.
func TestLessEvidenceNeverGivesABetterAnswer(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	ask := func(name string, prepare func(app) harness.Question) {
		t.Run(name, func(t *testing.T) {
			a := appIn(t, h.For(t))
			question := prepare(a)
			question.Sample = 6
			a.ExpectNoWithLessEvidence(question)
		})
	}
	ask("check, with a Helm record and nothing else", func(a app) harness.Question {
		a.install(serverSide, a.crd("v1 v2*"))
		a.record("v1")
		return harness.Question{Args: []string{"check", "-f", a.file(a.crd("v2*"))}, Decisive: []string{"/secrets", "get /api/v1"}}
	})
	ask("check, with a field that goes", func(a app) harness.Question {
		a.begin(serverSide, a.crd("v1*"))
		return harness.Question{Args: []string{"check", "-f", a.file(a.crd("v1*=size"))}, Decisive: []string{"/widgets", "/customresourcedefinitions"}}
	})
	ask("upgrade, with a client", func(a app) harness.Question {
		a.install(serverSide, a.crd("v1 v2*"))
		watch, err := a.Dynamic.Resource(a.widgets.GVR("v1")).Watch(a.t.Context(), metav1.ListOptions{})
		a.Must(err)
		a.t.Cleanup(watch.Stop)
		return harness.Question{Args: []string{"upgrade", "-f", a.file(a.crd("v2*")), settle}, Decisive: []string{"/metrics"}}
	})
	ask("repair, with an owner to lose", func(a app) harness.Question {
		a.install(serverSide, a.crd("v1 v2*=size,shade", a.renaming()))
		a.apply("v1", "one", blue)
		a.install(serverSide, a.crd("v2*=size,shade"))
		a.awaitError("could not find", a.list("v1"))
		return harness.Question{Args: []string{"repair", a.widgets.Name(), settle}, Decisive: []string{a.widgets.Group + "/widgets"}}
	})
}
