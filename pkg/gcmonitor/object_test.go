package gcmonitor

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestAnObjectKeepsItsIdentity(t *testing.T) {
	for key, meta := range map[string]metav1.ObjectMeta{
		"ns/a":     {Namespace: "ns", Name: "a", UID: "u", ResourceVersion: "7"},
		"a":        {Name: "a", UID: "u", ResourceVersion: "7"},
		"a\x00b":   {Name: "a\x00b", UID: "u", ResourceVersion: "7"},
		"ns/named": {Namespace: "ns", Name: "named"},
	} {
		object := NewObject(&meta)
		name := types.NamespacedName{Namespace: meta.Namespace, Name: meta.Name}
		if object.Key() != key || object.NamespacedName() != name {
			t.Errorf("%q has the key %q and the name %q", key, object.Key(), object.NamespacedName())
		}
		if object.UID() != meta.UID || object.ResourceVersion() != meta.ResourceVersion || len(object.Owners()) > 0 {
			t.Errorf("%q has the uid %q, the resourceVersion %q and the owners %v", key, object.UID(), object.ResourceVersion(), object.Owners())
		}
	}
	owned := NewObject(&metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "helm", APIVersion: "x/v1"}, {APIVersion: "x/v2"}}})
	if want := []Owner{{Manager: "helm", APIVersion: "x/v1"}, {APIVersion: "x/v2"}}; !slices.Equal(owned.Owners(), want) {
		t.Errorf("the owners are %v", owned.Owners())
	}
}

func TestWhatCountsAsTheSameMetadata(t *testing.T) {
	labels := map[string]string{"a": "b"}
	before := NewObject(&metav1.ObjectMeta{Labels: labels})
	for name, test := range map[string]struct {
		after metav1.ObjectMeta
		same  bool
	}{
		"a new resourceVersion": {after: metav1.ObjectMeta{Labels: labels, ResourceVersion: "8"}, same: true},
		"a new generation":      {after: metav1.ObjectMeta{Labels: labels, Generation: 1}},
		"another value":         {after: metav1.ObjectMeta{Labels: map[string]string{"a": "c"}}},
		"moved to annotations":  {after: metav1.ObjectMeta{Annotations: labels}},
		"a finalizer":           {after: metav1.ObjectMeta{Labels: labels, Finalizers: []string{"f"}}},
		"an owner":              {after: metav1.ObjectMeta{Labels: labels, OwnerReferences: []metav1.OwnerReference{{UID: "u"}}}},
	} {
		if same := before.SameMetadata(NewObject(&test.after)); same != test.same {
			t.Errorf("%s: the same is %t", name, same)
		}
	}
}
