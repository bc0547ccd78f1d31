package references

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// place is one way in which an object can name the version of a custom resource that it is not.
// Stored objects and their managedFields are a migration's business, and clients show only in the API servers' counters.
type place struct {
	// fields are spelt as the Go type that has the version, and its JSON name.
	fields []string
	// in reports whether the objects of a resource can have it.
	in func(schema.GroupResource) bool
	// whole means that their metadata does not show it.
	whole bool
	// find is given each object. It is nil where nothing breaks when the version goes.
	find func(*Scan, context.Context, Holder, metav1.Object)
	// move is nil for what we may not change.
	move func(Move, Holder) change
}

// places has every field of the built-in API types that can name a version. A test holds it to that.
func places() []place {
	return []place{
		{
			// The garbage collector looks the owner up in this version, and for ever keeps a child if it cannot.
			fields: []string{"OwnerReference.apiVersion"},
			in:     func(schema.GroupResource) bool { return true },
			find:   (*Scan).findOwners,
			move:   func(m Move, _ Holder) change { return m.moveOwners },
		},
		{
			// Helm builds every object of a revision's manifest before it upgrades, rolls back or uninstalls.
			in:   among("", "secrets", "configmaps"),
			find: (*Scan).findRecord,
			move: Move.recordChange,
		},
		{
			// Rules, parameters and expressions say what admission applies to. That is for their owner to decide.
			fields: []string{"Rule.apiVersions", "ParamKind.apiVersion"},
			in: among(admissionv1.GroupName,
				"validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings",
				"mutatingwebhookconfigurations", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"),
			whole: true,
			find:  (*Scan).findPolicies,
		},
		{
			// A HorizontalPodAutoscaler finds its target, and the object of a metric, by group and kind alone.
			fields: []string{"CrossVersionObjectReference.apiVersion"},
		},
		{
			// Events and endpoints only describe an object. Nothing in Kubernetes follows these to a custom resource.
			fields: []string{"ObjectReference.apiVersion"},
		},
		{
			// These are parts of a request or of a reply, and are never stored.
			fields: []string{"BoundObjectReference.apiVersion", "ResourceAttributes.version"},
		},
	}
}

func among(group string, resources ...string) func(schema.GroupResource) bool {
	return func(resource schema.GroupResource) bool {
		return resource.Group == group && slices.Contains(resources, resource.Resource)
	}
}

// placesIn returns those that are looked for in a resource.
func placesIn(resource schema.GroupVersionResource) []place {
	return slices.DeleteFunc(places(), func(p place) bool { return p.find == nil || !p.in(resource.GroupResource()) })
}
