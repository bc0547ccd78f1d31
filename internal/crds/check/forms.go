package check

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// storedForm is one way in which an object may be stored.
type storedForm struct {
	version string
	// content is nil if only a webhook could show it.
	content *unstructured.Unstructured
	// partial means that the value may have fields that no served version shows.
	partial bool
	// certain forms were read from etcd. doubted ones are in versions that someone has taken out of status.storedVersions.
	certain, doubted bool
}

// storedForms returns the form in etcd, or else every form that would explain what the API shows.
// With doubt, that includes the versions that status.storedVersions leaves out.
func storedForms(live release, o object, doubt bool) (forms []storedForm) {
	if stored := o[inEtcd]; stored != nil && versionOf(stored) != "" {
		return []storedForm{{version: versionOf(stored), content: stored, certain: true}}
	}
	listed := append(live.OldStoredVersions(), live.Storage().Name)
	for _, version := range live.VersionNames() {
		if form, possible := formIn(live, o, version); possible {
			form.doubted = !slices.Contains(listed, version)
			forms = append(forms, form)
		}
	}
	believed := slices.DeleteFunc(slices.Clone(forms), func(form storedForm) bool { return form.doubted })
	if doubt || len(believed) == 0 { // The object itself can show that the list is wrong.
		return forms
	}
	return believed
}

func formIn(live release, o object, version string) (_ storedForm, possible bool) {
	form := storedForm{version: version, content: o[version]}
	if live.ConvertsByWebhook() {
		form.partial = form.content == nil
		return form, true
	}
	// Each served version shows the stored value, less the fields that it lacks.
	form.content, form.partial = &unstructured.Unstructured{Object: map[string]any{}}, true
	for _, name := range live.ServedVersions() {
		merge(form.content.Object, o[name].DeepCopy().Object)
		form.partial = form.partial && live.compare(version, name).mayDrop
	}
	form.content.SetAPIVersion(live.Spec.Group + "/" + version)
	schema, err := live.schema(version)
	return form, err != nil || len(schema.prune(form.content)) == 0
}

func unexplained() problem {
	return problem{verdict: verdict.Unknown, reason: ReasonNotChecked, message: "no version's schema explains what the API shows"}
}
