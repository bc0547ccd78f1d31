package upgrade

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/test/harness"
)

var printedCommand = regexp.MustCompile(`(?m)^    (kubectl .*)$`)

// follow runs, in a shell, the first command that a result prints. It adds only a shorter settle period.
func (a app) follow(printed harness.Result) harness.Result {
	a.t.Helper()
	match := printedCommand.FindStringSubmatch(printed.Stdout)
	if match == nil {
		a.t.Fatalf("no command is printed: %s", printed)
	}
	command := match[1]
	if strings.HasPrefix(command, "kubectl svm ") {
		command += " " + settle
	}
	result, err := harness.Shell{Cluster: a.Cluster, Config: a.view}.Run(a.t.Context(), command)
	a.Must(err)
	return result
}

// advised is a cluster and a release that get one kind of finding, and a user who does as it says.
type advised struct {
	app
	// file has the release, and flags are those of check.
	file  string
	flags []string
}

func (a *advised) release(crd *definition) { a.file = a.app.file(crd) }

func (a *advised) check(more ...string) harness.Result {
	return a.Plugin(append(append([]string{"check", "-f", a.file}, a.flags...), more...)...)
}

// reads expects a finding, and some words of its advice.
func (a *advised) reads(reason string, words ...string) harness.Result {
	a.t.Helper()
	if found := a.check("-o=json"); found.ExitCode == done || !strings.Contains(found.Stdout, `"reason": "`+reason+`"`) {
		a.t.Fatalf("no finding is %s: %s", reason, found)
	}
	result := a.check()
	return expect(a.t, result, result.ExitCode, words...)
}

func (a *advised) runs(reason string, words ...string) {
	a.t.Helper()
	expect(a.t, a.follow(a.reads(reason, words...)), done)
}

func (a *advised) applyBoth(version, spec string) {
	a.apply(version, "one", spec)
	a.apply(version, "two", spec)
}

// requiring makes a field of spec required in a CRD's first version.
func requiring(field string, crd *definition) *definition {
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	spec := root.Properties["spec"]
	spec.Required = []string{field}
	root.Properties["spec"] = spec
	return crd
}

// adviceFor has the cases by the reason of their finding. After each, check must say Fine.
var adviceFor = map[string]func(a *advised, reason string){
	"NoSharedVersion": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(a.crd("v2*"))
		a.runs(reason)
	},
	"StorageVersionRemoved": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1* v2"))
		a.release(a.crd("v2*"))
		a.runs(reason)
	},
	"StoredVersionRemoved": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.install(serverSide, a.crd("v1 v2*"))
		a.release(a.crd("v2*"))
		a.runs(reason, "svm migrate")
	},
	"StoredVersionsInDoubt": func(a *advised, reason string) {
		a.install(serverSide, a.crd("v1* v2"))
		a.applyBoth("v2", blue)
		a.install(serverSide, a.crd("v1 v2*"))
		a.trimByHand("v2")
		a.release(a.crd("v2*"))
		a.runs(reason, "svm migrate")
	},
	"ConversionRemoved": func(a *advised, reason string) {
		hook := a.StartConversionWebhook(nil)
		a.begin(serverSide, a.crd("v1*"))
		a.install(serverSide, a.crd("v1 v2*", hook))
		a.release(a.crd("v1 v2*"))
		a.runs(reason, "svm migrate")
	},
	"ManagedFields": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1 v2*"))
		a.release(a.crd("v2*"))
		a.runs(reason, "--managed-fields=Relabel")
	},
	"OwnerReferences": func(a *advised, reason string) {
		a.adopt("v1", a.begin(serverSide, a.crd("v2* v1"))[a.namespace+"/one"])
		a.release(a.crd("v2*"))
		a.runs(reason)
	},
	"HelmRecords": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v2* v1"))
		a.record("v1")
		a.release(a.crd("v2*"))
		a.runs(reason)
	},
	"Pruned": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(a.crd("v2*=size,shade"))
		a.reads(reason, "a release in between", "take those values out", "set there after the upgrade")
		a.applyBoth("v1", "{size: 1}")
		a.runs("NoSharedVersion")
		a.applyBoth("v2", shadeJSON)
	},
	"Pruned through a new version": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(a.crd("v1*=size,color,shade v2=size,shade"))
		a.reads(reason, "at any write through v2", "install the release", "kubectl edit widgets.v1."+a.widgets.Group)
		a.Kubectl(append(strings.Fields("apply "+serverSide), "-f", a.file)...)
		a.Eventually(func(context.Context) error { return a.tryApply("v1", "one", shadeJSON) })
		a.apply("v1", "two", shadeJSON)
	},
	"Invalid": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		release := a.crd("v1*")
		specOf(release, 0)["color"] = schema{Type: "string", MaxLength: new(int64(3))}
		a.release(release)
		a.reads(reason, "Correct those values first")
		a.applyBoth("v1", "{color: red}")
	},
	"Invalid without a field that is new": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(requiring("group", a.crd("v2*=size,color,group")))
		a.runs(reason, "set them in each object")
		a.Eventually(func(context.Context) error { return a.tryApply("v1", "one", "{group: g}") })
		a.apply("v1", "two", "{group: g}")
		a.runs("NoSharedVersion")
	},
	"Invalid only in a version that is added": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(requiring("group", a.crd("v2=size,color,group v1*=size,color,group")))
		a.reads(reason, "adds the required fields to v1 too. Install it")
		a.Kubectl(append(strings.Fields("apply "+serverSide), "-f", a.file)...)
		a.Eventually(func(context.Context) error { return a.tryApply("v1", "one", "{group: g}") })
		a.apply("v2", "one", "{group: g}")
	},
	"ImmutableField": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		slip := a.crd("v1*=size,color,note")
		slip.Spec.Scope = apiextensionsv1.ClusterScoped
		a.release(slip)
		a.reads(reason, "spec.scope cannot change", "correct the file")
		a.release(a.crd("v1*=size,color,note"))
	},
	"InvalidSchema": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		slip := a.crd("v1*")
		specOf(slip, 0)["note"] = schema{Type: "String"}
		a.release(slip)
		a.reads(reason, "properties[note].type", `"string"`)
		a.release(a.crd("v1*=size,color,note"))
	},
	"InvalidCRD": func(a *advised, reason string) {
		hooked := a.crd("v1*", a.StartConversionWebhook(nil))
		hooked.Spec.Conversion.Webhook.ClientConfig.CABundle = nil
		a.begin(serverSide, hooked)
		a.Kubectl("patch", "crd", a.widgets.Name(), "--field-manager=injector", "--type=merge", "--patch",
			fmt.Sprintf(`{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":%q}}}}}`, base64.StdEncoding.EncodeToString(a.CA)))
		a.release(a.crd("v1*"))
		a.runs(reason, "kubectl patch")
	},
	"WebhookNotTried": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.release(a.crd("v1* v2=size,shade", a.renaming()))
		a.reads(reason, "add --call-webhook")
		a.flags = []string{"--call-webhook"}
	},
	"NotChecked for a webhook that the release brings": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		hook := a.renaming()
		hook.Down()
		a.release(a.crd("v1 v2*=size,shade", hook))
		a.flags = []string{"--call-webhook"}
		expect(a.t, a.Plugin("upgrade", "-f", a.file), failed, "install it as usual")
		a.reads(reason, "install it as usual", "kubectl svm migrate --dry-run")
		a.Kubectl(append(strings.Fields("apply "+serverSide), "-f", a.file)...)
		a.Must(hook.Up())
		a.Eventually(a.list("v2"))
		expect(a.t, a.Plugin("migrate", a.widgets.Name(), "--dry-run", settle), done)
	},
	"WebhookService": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		release := a.crd("v1*", a.renaming())
		service := &apiextensionsv1.ServiceReference{Namespace: a.namespace, Name: "hook"}
		release.Spec.Conversion.Webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{Service: service}
		a.release(release)
		a.reads(reason, "Service "+a.namespace+"/hook", "give the whole release")
		whole := a.asYAML(release) + "---\n{apiVersion: v1, kind: Service, metadata: {name: hook, namespace: " + a.namespace + "}, spec: {ports: [{port: 443}]}}"
		a.file = a.WriteFile("release-*.yaml", []byte(whole))
	},
	"ClientsInUse": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1 v2*"))
		a.release(a.crd("v1- v2*"))
		a.reads(reason, "Update those clients first")
		a.applyBoth("v2", blue)
	},
	"AdmissionRules": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v2* v1"))
		a.Apply(a.noRed("v1"))
		a.release(a.crd("v2*"))
		a.reads(reason, "name v2 there too")
		a.Apply(a.noRed("v1, v2"))
	},
	"Manifests": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v2* v1"))
		with := func(version string) string {
			return a.WriteFile("release-*.yaml", []byte(a.asYAML(a.crd("v2*"))+"---\n"+a.manifest(version, "one", blue)))
		}
		a.file = with("v1")
		a.reads(reason, "Write them in "+a.widgets.APIVersion("v2"))
		a.file = with("v2")
	},
	"Leftovers": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.Kubectl("patch", a.widgets.Name(), "one", "-n", a.namespace, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/a"]}}`)
		stored, err := a.Etcd.Get(a.t.Context(), "/registry/apiextensions.k8s.io/customresourcedefinitions/"+a.widgets.Name())
		a.Must(err)
		_, err = a.Etcd.Delete(a.t.Context(), string(stored.Kvs[0].Key)) // The same is left when the CRD's finalizer is removed.
		a.Must(err)
		a.awaitError("could not find", a.list("v1"))
		a.release(a.crd("v2*"))
		a.flags = []string{"--etcd-servers", a.EtcdURL}
		a.reads(reason, "Blocked", "in v1, which the release lacks", "Apply the CRD that they were stored under again")
		a.install(serverSide, a.crd("v1*"))
		a.runs("NoSharedVersion")
	},
	"BeingDeleted": func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v1*"))
		a.strand(a.crd("v1 v2*"), a.crd("v2*"))
		a.deleteCRD()
		a.release(a.crd("v2*=size,color,note"))
		a.reads(reason, "once the CRD is gone", "repair "+allowDeletion)
		expect(a.t, a.repair(allowDeletion, "--etcd-servers", a.EtcdURL), done)
		a.awaitDeletion()
		a.begin(serverSide, a.crd("v2*"))
	},
	"NotSeen":          withoutPermission("/api/v1/secrets", "a user who may read what was not seen"),
	"ServersUnchecked": withoutPermission("/metrics", "/metrics"),
}

func withoutPermission(path, words string) func(*advised, string) {
	return func(a *advised, reason string) {
		a.begin(serverSide, a.crd("v2* v1"))
		a.release(a.crd("v2*"))
		allowed := a.view
		a.view = a.through(func(r *http.Request) harness.Fault {
			if r.URL.Path == path {
				return harness.Fail(http.StatusForbidden)
			}
			return nil
		})
		a.reads(reason, words)
		a.view = allowed
	}
}

func TestFollowingTheAdviceLeadsToTheRelease(t *testing.T) {
	t.Parallel()
	for name, follow := range adviceFor {
		t.Run(name, func(t *testing.T) {
			a := &advised{app: newApp(t)}
			follow(a, strings.Fields(name)[0])
			expect(t, a.check(), done)
			a.Kubectl(append(strings.Fields("apply "+serverSide), "-f", a.file)...)
			if stored := a.Stored(a.widgets.Prefix()); len(stored) != 2 {
				t.Errorf("etcd holds %v", stored)
			}
		})
	}
}

func TestEveryReasonHasItsAdviceFollowed(t *testing.T) {
	t.Parallel()
	// These need Helm, or a cluster of their own. The tests of charts and of the watch cache follow them.
	followed := sets.New("HelmDeletes", "HelmRefuses", "HelmSkips", "HelmAtWork", "WatchCacheDiffers", "ListsUnproven")
	for name := range adviceFor {
		followed.Insert(strings.Fields(name)[0])
	}
	page, err := harness.RepoPath("docs/reference/output.md")
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(page)
	sentence := regexp.MustCompile("(?s)A finding's reason is `StoredVersionRemoved`.*?\\.").Find(text)
	documented := sets.New[string]()
	for _, match := range regexp.MustCompile("`(\\w+)`").FindAllSubmatch(sentence, -1) {
		documented.Insert(string(match[1]))
	}
	if differs := documented.SymmetricDifference(followed); err != nil || differs.Len() > 0 {
		t.Errorf("the docs and the tests differ in %v: %v", sets.List(differs), err)
	}
}
