package check

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// CRD is a whole definition, as it is read and written.
type CRD = apiextensionsv1.CustomResourceDefinition

// bridges returns the CRDs, one or two, under which migrations take every object to a version that the release has.
// A webhook is asked only for versions that its own CRD names, unless there is no other way.
func bridges(live, release *CRD) []*CRD {
	from, to := crdmodel.WithSchemas(live), crdmodel.WithSchemas(release)
	storage := to.Storage()
	switch shared := crdmodel.Compare(from, to).Shared; {
	case from.Has(storage.Name), !from.ConvertsByWebhook() && !to.ConvertsByWebhook():
		return []*CRD{storing(live, release, storage.Name)}
	case slices.Contains(shared, from.Storage().Name):
		return []*CRD{storing(live, release, from.Storage().Name)}
	case len(shared) > 0:
		return []*CRD{storing(live, release, shared[0])}
	}
	var route []*CRD
	if len(live.Spec.Versions) > 1 {
		route = append(route, storing(live, release, from.Storage().Name))
	}
	last := live.DeepCopy()
	last.Spec.Versions = slices.DeleteFunc(last.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Storage })
	last.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	if to.ConvertsByWebhook() && !reflect.DeepEqual(from.Storage().Schema, storage.Schema) {
		last.Spec.Conversion, last.Annotations = release.Spec.Conversion, merged(last.Annotations, release.Annotations) // One may ask for a caBundle.
	}
	return append(route, storing(last, release, storage.Name))
}

// storing returns the live CRD with another storage version, as the release defines that. It serves every
// version that may be stored or that departs, since only a request can show what those hold.
func storing(live, release *CRD, storage string) *CRD {
	bridge, from, to := live.DeepCopy(), crdmodel.From(live), crdmodel.From(release)
	if !from.Has(storage) {
		bridge.Spec.Versions = append(bridge.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: storage})
	}
	for i, v := range bridge.Spec.Versions {
		served := v.Served || v.Storage || v.Name == storage || !to.Has(v.Name) || slices.Contains(from.OldStoredVersions(), v.Name)
		if at := slices.Index(to.VersionNames(), v.Name); at >= 0 && v.Name == storage {
			v = *release.Spec.Versions[at].DeepCopy()
		}
		v.Served, v.Storage = served, v.Name == storage
		bridge.Spec.Versions[i] = v
	}
	bridge.Status.StoredVersions, bridge.Status.Conditions = []string{storage}, nil
	return bridge
}

// asApplied returns the live CRD as an apply of the release would leave it. Labels and annotations that the release lacks stay.
func asApplied(live, release *CRD) *CRD {
	if live == nil {
		return release
	}
	applied := live.DeepCopy()
	applied.Spec, applied.Labels, applied.Annotations = *release.Spec.DeepCopy(), merged(live.Labels, release.Labels), merged(live.Annotations, release.Annotations)
	if from, to := crdmodel.From(live), crdmodel.From(applied); to.ConvertsByWebhook() && (crdmodel.Comparison{Live: from, Next: to}).SameConversion() {
		applied.Spec.Conversion.Webhook.ClientConfig.CABundle = from.WebhookConfig().CABundle
	}
	return applied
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

func sameCRD(a, b *CRD) bool {
	return a != nil && equality.Semantic.DeepEqual(a.Spec, b.Spec) && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

// clientVersion is the one that references should name under a CRD.
func clientVersion(d *crdmodel.Definition) string { return cmp.Or(d.ReadVersion(), d.Storage().Name) }
