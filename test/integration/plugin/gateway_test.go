package plugin

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	gatewayGroup = "gateway.networking.k8s.io"
	serverSide   = "--server-side --field-manager=gitops"
	clientSide   = "--server-side=false"
	asController = "--server-side --field-manager=gateway-controller --subresource=status"

	grantSpec  = "spec: {from: [{group: " + gatewayGroup + ", kind: GRPCRoute, namespace: edge}], to: [{group: '', kind: Service}]}"
	routeSpec  = "spec: {parentRefs: [{name: public}], rules: [{backendRefs: [{name: shop, port: 8080}]}]}"
	policySpec = "spec: {targetRef: {group: '', kind: Service, name: shop}, tls: {hostname: shop.example.com, wellKnownCACerts: System}}"
	accepted   = "[{type: Accepted, status: 'True', reason: Accepted, message: '', lastTransitionTime: '2024-01-01T00:00:00Z'}]"
)

// gatewayAPI is a cluster that goes through the releases of a real project, which drop stored versions and change a field's type.
type gatewayAPI struct {
	*harness.T
	t *testing.T
}

// release returns a folder with a release's experimental CRDs, less those whose file names have a word in them.
func (g gatewayAPI) release(version string, without ...string) string {
	module, err := harness.ModuleDir(g.t.Context(), "sigs.k8s.io/gateway-api@"+version)
	g.Must(err)
	folder := g.t.TempDir()
	g.Must(os.CopyFS(folder, os.DirFS(filepath.Join(module, "config", "crd", "experimental"))))
	for _, word := range append(without, "kustomization") {
		files, _ := filepath.Glob(filepath.Join(folder, "*"+word+"*"))
		for _, file := range files {
			g.Must(os.Remove(file))
		}
	}
	return folder
}

func (g gatewayAPI) install(folder string) {
	g.Kubectl("apply", "--server-side", "-f", folder)
	g.Kubectl("wait", "--for=condition=Established", "crd", "--all")
}

func (g gatewayAPI) apply(flags, version, kind, body string, names ...string) {
	var manifests []string
	for _, name := range names {
		manifests = append(manifests, fmt.Sprintf("apiVersion: %s/%s\nkind: %s\nmetadata: {name: %s}\n%s\n", gatewayGroup, version, kind, name, body))
	}
	g.Kubectl(append(strings.Fields("apply "+flags), "-f", g.WriteFile("gateway-*.yaml", []byte(strings.Join(manifests, "---\n"))))...)
}

// create makes two objects, one by each kind of apply.
func (g gatewayAPI) create(version, kind, spec string) {
	g.apply(serverSide, version, kind, spec, "by-server")
	g.apply(clientSide, version, kind, spec, "by-client")
}

// reapply fails while managedFields name a version that is gone.
func (g gatewayAPI) reapply(version, kind, spec string) {
	g.apply(serverSide+" --force-conflicts", version, kind, spec, "by-server", "by-client")
}

func startOnOldGatewayAPI(t *testing.T) gatewayAPI {
	g := gatewayAPI{harness.New(t, harness.Options{NoAudit: true}), t}
	g.install(filepath.Join(g.release("v0.6.2"), gatewayGroup+"_referencegrants.yaml"))
	g.create("v1alpha2", "ReferenceGrant", grantSpec)
	return g
}

func TestGatewayAPIUpgradeInOneCommand(t *testing.T) {
	t.Parallel()
	g := startOnOldGatewayAPI(t)
	next := g.release("v1.2.0")
	expect(t, g.Plugin("upgrade", "-f", next, noSettling), 0)
	g.ExpectStored("/registry/"+gatewayGroup+"/referencegrants/", map[string]int{gatewayGroup + "/v1beta1": 2})
	g.install(next)
	g.reapply("v1beta1", "ReferenceGrant", grantSpec)
}

func TestGatewayAPIUpgradeReleaseByRelease(t *testing.T) {
	t.Parallel()
	g := startOnOldGatewayAPI(t)
	g.install(g.release("v1.0.0"))
	g.create("v1alpha2", "GRPCRoute", routeSpec)
	g.create("v1beta1", "HTTPRoute", routeSpec)
	g.apply(asController, "v1alpha2", "GRPCRoute", "status: {parents: [{parentRef: {name: public}, controllerName: example.com/proxy, conditions: "+accepted+"}]}", "by-server", "by-client")
	g.apply(serverSide, "v1alpha2", "BackendTLSPolicy", policySpec, "shop")
	g.apply(serverSide, "v1", "GatewayClass", "spec: {controllerName: example.com/proxy}", "proxy")
	g.apply(asController, "v1", "GatewayClass", "status: {supportedFeatures: [HTTPRoute]}", "proxy")
	g.install(g.release("v1.1.0", "backendtlspolicies")) // No release has both of that one's versions, so the server refuses it.

	next := g.release("v1.2.0")
	notFine := func(texts ...string) map[string]verdict.Verdict {
		verdicts := map[string]verdict.Verdict{}
		for _, report := range harness.Decode[checked](t, expect(t, g.Plugin("check", "-f", next, "-o", "json"), 1, texts...)).CRDs {
			if report.Verdict != verdict.Fine {
				verdicts[strings.TrimSuffix(report.Name, "."+gatewayGroup)] = report.Verdict
			}
		}
		return verdicts
	}
	want := map[string]verdict.Verdict{
		"grpcroutes": verdict.Blocked, "referencegrants": verdict.Blocked,
		"backendtlspolicies": verdict.Blocked, "gatewayclasses": verdict.Unsafe,
	}
	if diff := cmp.Diff(want, notFine("status.supportedFeatures", `"proxy"`)); diff != "" {
		t.Fatal(diff)
	}
	before := fieldOwners(g.T)
	expect(t, g.Plugin("migrate", "--stale", "--settle-period=3s"), 0)
	expect(t, g.Plugin("status", "--exit-code"), 0)
	delete(want, "grpcroutes")
	delete(want, "referencegrants")
	if diff := cmp.Diff(want, notFine()); diff != "" {
		t.Fatal(diff)
	}

	expect(t, g.Plugin("upgrade", "-f", next), 1, "status.supportedFeatures has a type that the release refuses")
	expect(t, g.Plugin("upgrade", "-f", next, "--allow-field-loss", noSettling), 0)
	g.install(next)
	if diff := cmp.Diff(before, fieldOwners(g.T)); diff != "" || len(before) != 6 {
		t.Errorf("of %d objects, these field owners changed: %s", len(before), diff)
	}
	g.reapply("v1beta1", "ReferenceGrant", grantSpec)
	g.reapply("v1", "GRPCRoute", routeSpec)
	g.reapply("v1", "HTTPRoute", routeSpec)
}

// fieldOwners returns all that managedFields say of the routes and grants, but for versions and times.
func fieldOwners(h *harness.T) map[string][]string {
	owners := map[string][]string{}
	for resource, version := range map[string]string{"grpcroutes": "v1", "httproutes": "v1", "referencegrants": "v1beta1"} {
		for name, object := range h.Snapshot(schema.GroupVersionResource{Group: gatewayGroup, Version: version, Resource: resource}) {
			var entries []string
			for _, e := range object.GetManagedFields() {
				entries = append(entries, strings.Join([]string{e.Manager, string(e.Operation), e.Subresource, e.FieldsV1.String()}, " "))
			}
			owners[resource+"/"+name] = slices.Sorted(slices.Values(entries))
		}
	}
	return owners
}
