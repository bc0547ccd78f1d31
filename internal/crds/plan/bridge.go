package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

type crdVersion = apiextensionsv1.CustomResourceDefinitionVersion

// BridgeCRDs returns the CRDs, one or two, under which migrations take every object to a version that the release has.
// A webhook is asked only for versions that its own CRD names, unless there is no other way.
func BridgeCRDs(live, release *crdmodel.CRD) []*crdmodel.CRD {
	from := crdmodel.WithSchemas(live)
	to := crdmodel.WithSchemas(release)
	oldStorage := from.Storage()
	newStorage := to.Storage()
	shared := crdmodel.Compare(from, to).Shared
	noWebhooks := !from.ConvertsByWebhook() && !to.ConvertsByWebhook()
	switch {
	case from.Has(newStorage.Name), noWebhooks:
		return []*crdmodel.CRD{storing(live, release, newStorage.Name)}
	case slices.Contains(shared, oldStorage.Name):
		return []*crdmodel.CRD{storing(live, release, oldStorage.Name)}
	case len(shared) > 0:
		return []*crdmodel.CRD{storing(live, release, shared[0])}
	}

	// No version is shared. The objects gather in the old storage version, and then cross to the new one.
	var route []*crdmodel.CRD
	if len(live.Spec.Versions) > 1 {
		route = append(route, storing(live, release, oldStorage.Name))
	}
	gathered := live.DeepCopy()
	gathered.Spec.Versions = slices.DeleteFunc(gathered.Spec.Versions, func(version crdVersion) bool { return !version.Storage })
	gathered.Spec.Conversion = noConversion()
	if to.ConvertsByWebhook() && !reflect.DeepEqual(oldStorage.Schema, newStorage.Schema) {
		gathered.Spec.Conversion = release.Spec.Conversion
	}
	return append(route, storing(gathered, release, newStorage.Name))
}

func noConversion() *apiextensionsv1.CustomResourceConversion {
	return &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
}

// storing returns the live CRD with another storage version, as the release defines that. It serves every
// version that may be stored or that departs, since only a request can show what those hold.
func storing(live, release *crdmodel.CRD, storage string) *crdmodel.CRD {
	from := crdmodel.From(live)
	to := crdmodel.From(release)
	bridge := live.DeepCopy()
	if !from.Has(storage) {
		bridge.Spec.Versions = append(bridge.Spec.Versions, crdVersion{Name: storage})
	}
	for i, version := range bridge.Spec.Versions {
		isStorage := version.Name == storage
		mayBeStored := version.Storage || isStorage || slices.Contains(from.OldStoredVersions(), version.Name)
		served := version.Served || mayBeStored || !to.Has(version.Name)
		if isStorage && to.Has(storage) {
			version = copyOfVersion(release, storage)
		}
		version.Served = served
		version.Storage = isStorage
		bridge.Spec.Versions[i] = version
	}
	bridge.Status.StoredVersions = []string{storage}
	bridge.Status.Conditions = nil
	return bridge
}

// copyOfVersion takes the name of a version that the CRD has.
func copyOfVersion(crd *crdmodel.CRD, name string) crdVersion {
	at := slices.IndexFunc(crd.Spec.Versions, func(version crdVersion) bool { return version.Name == name })
	return *crd.Spec.Versions[at].DeepCopy()
}

// withMetadataOf returns a bridge with the release's labels and annotations, by which its own admission policy may judge a CRD.
// An annotation that asks an injector for a caBundle is left out, unless the bridge has the webhook that it is meant for.
func withMetadataOf(release, bridge *crdmodel.CRD) *crdmodel.CRD {
	annotations := maps.Clone(release.Annotations)
	change := crdmodel.Comparison{Live: crdmodel.From(bridge), Next: crdmodel.From(release)}
	if !change.SameConversion() {
		maps.DeleteFunc(annotations, func(name, _ string) bool { return strings.Contains(name, "/inject-") })
	}
	labelled := bridge.DeepCopy()
	labelled.Labels = merged(bridge.Labels, release.Labels)
	labelled.Annotations = merged(bridge.Annotations, annotations)
	return labelled
}

// WithStoredVersions returns a CRD that the API server would accept today: next, with each version that it may not drop yet.
// Only with those does a dry run get past validation, to admission.
func WithStoredVersions(live, next *crdmodel.CRD) *crdmodel.CRD {
	triable := next.DeepCopy()
	for _, version := range live.Spec.Versions {
		if slices.Contains(live.Status.StoredVersions, version.Name) && !crdmodel.From(next).Has(version.Name) {
			version.Served = false
			version.Storage = false
			triable.Spec.Versions = append(triable.Spec.Versions, version)
		}
	}
	return triable
}

// AsApplied returns the live CRD as an apply of the release would leave it. Labels and annotations that the release lacks stay.
func AsApplied(live, release *crdmodel.CRD) *crdmodel.CRD {
	applied := live.DeepCopy()
	applied.Spec = *release.Spec.DeepCopy()
	applied.Labels = merged(live.Labels, release.Labels)
	applied.Annotations = merged(live.Annotations, release.Annotations)
	KeepCABundle(live, applied)
	return applied
}

// KeepCABundle gives next the caBundle of live, if the two have the same webhook. An injector may have put it there.
func KeepCABundle(live, next *crdmodel.CRD) {
	change := crdmodel.Comparison{Live: crdmodel.From(live), Next: crdmodel.From(next)}
	if change.Next.ConvertsByWebhook() && change.SameConversion() {
		next.Spec.Conversion.Webhook.ClientConfig.CABundle = change.Live.WebhookConfig().CABundle
	}
}

func merged(old, added map[string]string) map[string]string {
	if len(added) == 0 {
		return old
	}
	all := map[string]string{}
	maps.Copy(all, old)
	maps.Copy(all, added)
	return all
}

// SameCRD reports whether writing next would change nothing in live, which may be nil.
func SameCRD(live, next *crdmodel.CRD) bool {
	if live == nil {
		return false
	}
	sameMetadata := maps.Equal(live.Labels, next.Labels) && maps.Equal(live.Annotations, next.Annotations)
	return sameMetadata && equality.Semantic.DeepEqual(live.Spec, next.Spec)
}
