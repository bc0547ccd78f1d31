package references

import (
	"cmp"
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func (s *Scan) findOwners(_ context.Context, holder Holder, object metav1.Object) {
	for _, owner := range object.GetOwnerReferences() {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		crd := s.byKind[kind.GroupKind()]
		switch {
		case crd == nil:
		case !crd.Serves(kind.Version):
			s.addChild(crd, Child{Holder: holder, Version: kind.Version})
		case isHalfMoved(object):
			s.addChild(crd, Child{Holder: holder})
		}
	}
}

func (s *Scan) findPolicies(_ context.Context, holder Holder, object metav1.Object) {
	content, _ := json.Marshal(object) // It was decoded from JSON.
	policies, err := PoliciesIn(content)
	s.noteFailure(holder.String(), err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found.Policies = append(s.found.Policies, policies...)
}

func (s *Scan) findRecord(ctx context.Context, holder Holder, listed metav1.Object) {
	if !isRecord(listed) {
		return
	}
	if s.isAtWork(listed) {
		s.mu.Lock()
		s.found.HelmAtWork = append(s.found.HelmAtWork, releaseOf(listed).String())
		s.mu.Unlock()
	}
	stored, err := s.get(ctx, holder)
	if apierrors.IsForbidden(err) {
		s.noteFailure("Helm's "+holder.Resource.Resource, err)
		return
	}
	if err == nil {
		err = s.scanRecord(holder, listed, recordText(stored))
	}
	s.noteFailure(holder.String(), err)
}

// scanRecord adds what it has found even if a later part of the record cannot be read.
func (s *Scan) scanRecord(holder Holder, listed metav1.Object, text []byte) error {
	outdated := map[*crdmodel.Definition][]*unstructured.Unstructured{}
	halfMoved := isHalfMoved(listed)
	_, err := rewriteRecord(text, s.groups, func(object *unstructured.Unstructured) (changed bool) {
		kind := object.GroupVersionKind()
		ofKind := s.byKind[kind.GroupKind()]
		ofName := s.byName[object.GetName()]
		if crd := cmp.Or(ofKind, ofName); crd != nil && halfMoved {
			s.addChild(crd, Child{Holder: holder})
			halfMoved = false // One move finishes it.
		}
		switch {
		case ofKind != nil && !ofKind.Serves(kind.Version):
			outdated[ofKind] = append(outdated[ofKind], object)
		case ofName != nil && outdated[ofName] == nil && isRefusedCRD(object, ofName):
			outdated[ofName] = nil // The record is outdated even with no object.
		}
		return false
	})
	for crd, objects := range outdated {
		s.addRecord(crd, Record{Holder: holder, Release: releaseOf(listed).String(), Objects: objects})
	}
	return err
}
