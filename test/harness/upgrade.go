package harness

import (
	"fmt"
	"testing"
)

// KubernetesMinor returns the minor version of the kube-apiserver that the tests run.
func KubernetesMinor(tb testing.TB) uint {
	tb.Helper()
	release, err := kubernetesVersion(tb.Context())
	if err != nil {
		tb.Fatal(err)
	}
	return release.Minor()
}

// Upgrade is a step from one Kubernetes release to the next, which moves the storage version of a
// built-in resource from v1beta1 to v1.
type Upgrade struct {
	Group, Resource string
	// Manifest is an object of the resource, and Key is where etcd keeps it.
	Manifest, Key string
	// FlagsBefore and FlagsAfter make kube-apiserver emulate the two releases.
	FlagsBefore, FlagsAfter []string
}

// Name returns the resource as kubectl spells it.
func (u Upgrade) Name() string { return u.Resource + "." + u.Group }

// EmulatedUpgrade returns an upgrade that the tests' kube-apiserver can emulate, which goes back three releases at most.
func EmulatedUpgrade(tb testing.TB) Upgrade {
	tb.Helper()
	emulate := func(minor uint) []string { return []string{fmt.Sprint("--emulated-version=1.", minor)} }
	minor := KubernetesMinor(tb)
	for to, upgrade := range map[uint]Upgrade{
		34: {
			Group: "networking.k8s.io", Resource: "ipaddresses", Key: "/registry/ipaddresses/192.0.2.1",
			Manifest: `---
{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 192.0.2.1}, spec: {parentRef: {group: example.com, resource: things, name: a}}}`,
		},
		37: {
			Group: "admissionregistration.k8s.io", Resource: "mutatingadmissionpolicybindings", Key: "/registry/mutatingadmissionpolicybindings/a",
			Manifest: `---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: a}, spec: {policyName: absent}}`,
		},
	} {
		if from := to - 1; to <= minor && minor <= from+3 {
			upgrade.FlagsBefore, upgrade.FlagsAfter = emulate(from), emulate(to)
			return upgrade
		}
	}
	tb.Fatalf("no known upgrade can be emulated by Kubernetes 1.%d", minor)
	return Upgrade{}
}
