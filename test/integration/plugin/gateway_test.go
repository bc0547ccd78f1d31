package plugin

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/preflight"
	"github.com/svm-controller/svm-controller/test/harness"
)

const gatewayGroup = "gateway.networking.k8s.io"

// TestGatewayAPIUpgrade replays a real upgrade, whose files are not part of this repository.
func TestGatewayAPIUpgrade(t *testing.T) {
	t.Parallel()
	for _, steps := range []string{"release by release", "in one command"} {
		t.Run(steps, func(t *testing.T) { upgradeGatewayAPI(t, steps == "in one command") })
	}
}

func upgradeGatewayAPI(t *testing.T, skipReleases bool) {
	folder, err := harness.RepoPath("..", "shared", "cases", "gateway-api")
	if _, statErr := os.Stat(folder); err != nil || errors.Is(statErr, fs.ErrNotExist) {
		t.Skip("the Gateway API releases are not beside the checkout")
	}
	h := harness.New(t, harness.Options{NoAudit: true})
	at := func(name string) string { return filepath.Join(folder, name) }
	apply := func(flags string, objects ...string) {
		for _, name := range objects {
			h.Kubectl(append(strings.Fields("apply "+flags), "-f", at("objects/"+name+".yaml"))...)
		}
	}
	install := func(release string) {
		files, _ := filepath.Glob(at(release + "/*.yaml"))
		if release > "v1.0.0" {
			files = slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "backendtlspolicies") })
		}
		h.Kubectl("apply", "--server-side", "-f", strings.Join(files, ","))
		h.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	}
	const gitops = "--server-side --field-manager=gitops"
	apply("", "00-namespaces")
	install("v0.6.2")
	apply(gitops, "refgrants-ssa-old")
	apply("", "refgrants-csa-old")
	if skipReleases {
		expect(t, h.Plugin("upgrade", "-f", at("v1.2.0"), noSettling), 0)
		grants := "/registry/" + gatewayGroup + "/referencegrants/"
		h.ExpectStored(grants, map[string]int{gatewayGroup + "/v1beta1": 12})
		h.Kubectl("apply", "--server-side", "-f", at("v1.2.0"))
		apply(gitops+" --force-conflicts", "gateway-ssa-new", "gateway-csa-new")
		return
	}
	install("v1.0.0")
	apply(gitops, "routes-ssa-old", "infra-old")
	apply("", "routes-csa-old")
	apply("--server-side --field-manager=gateway-controller --subresource=status", "routes-status-old", "gatewayclass-status-old")
	install("v1.1.0")

	notFine := func(texts ...string) map[string]preflight.Verdict {
		verdicts := map[string]preflight.Verdict{}
		for _, report := range harness.Decode[checked](t, expect(t, h.Plugin("check", "-f", at("v1.2.0"), "-o", "json"), 1, texts...)).CRDs {
			if report.Verdict != preflight.Fine {
				verdicts[strings.TrimSuffix(report.Name, "."+gatewayGroup)] = report.Verdict
			}
		}
		return verdicts
	}
	want := map[string]preflight.Verdict{
		"grpcroutes": preflight.Blocked, "referencegrants": preflight.Blocked,
		"backendtlspolicies": preflight.Blocked, "gatewayclasses": preflight.Unsafe,
	}
	if diff := cmp.Diff(want, notFine("status.supportedFeatures", `"edge"`)); diff != "" {
		t.Fatal(diff)
	}
	before := fieldOwners(h)
	expect(t, h.Plugin("migrate", "--stale", "--settle-period=3s"), 0)
	expect(t, h.Plugin("status", "--exit-code"), 0)
	delete(want, "grpcroutes")
	delete(want, "referencegrants")
	if diff := cmp.Diff(want, notFine()); diff != "" {
		t.Fatal(diff)
	}

	expect(t, h.Plugin("upgrade", "-f", at("v1.2.0")), 1, "status.supportedFeatures has a type that the release refuses")
	expect(t, h.Plugin("upgrade", "-f", at("v1.2.0"), "--allow-field-loss", noSettling), 0)
	h.Kubectl("apply", "--server-side", "-f", at("v1.2.0"))
	if diff := cmp.Diff(before, fieldOwners(h)); diff != "" {
		t.Errorf("field owners changed: %s", diff)
	}
	applied := h.Kubectl("apply", "--server-side", "--field-manager=gitops", "--force-conflicts",
		"-f", at("objects/gateway-ssa-new.yaml"), "-f", at("objects/gateway-csa-new.yaml"))
	if n := strings.Count(applied, "serverside-applied"); n != 42 || len(before) != 42 {
		t.Errorf("want 42 objects: %d were there, and %d accepted an apply", len(before), n)
	}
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
