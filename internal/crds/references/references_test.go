package references

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func object(text string) *unstructured.Unstructured {
	item := &unstructured.Unstructured{}
	crdtest.Must(0, yaml.Unmarshal([]byte(text), item))
	return item
}

func recordOf(manifest string) []byte {
	return crdtest.Must(compress(map[string]json.RawMessage{"manifest": crdtest.Must(json.Marshal(manifest))}))
}

func widget(version string) string { return "apiVersion: example.com/" + version + "\nkind: Widget\n" }

func copyOfCRD(words string) string {
	crd := crdtest.CRD(words)
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	return string(crdtest.Must(yaml.Marshal(crd)))
}

func describe(to To) string {
	var words []string
	for _, child := range to.Children {
		words = append(words, "child:"+child.Version)
	}
	for _, record := range to.Records {
		words = append(words, "record:"+strings.Join(Records{record}.Versions(), ","))
	}
	return strings.Join(words, " ")
}

func TestScan(t *testing.T) {
	for name, c := range map[string]struct {
		owner, manifest string
		halfMoved       bool
		want            string
	}{
		"a served owner":         {owner: "example.com/v2 Widget"},
		"an unserved owner":      {owner: "example.com/v1 Widget", want: "child:v1"},
		"one that is gone":       {owner: "example.com/v0 Widget", want: "child:v0"},
		"another kind":           {owner: "example.com/v1 Gadget"},
		"another group":          {owner: "example.org/v1 Widget"},
		"a half-moved child":     {owner: "example.com/v2 Widget", halfMoved: true, want: "child:"},
		"a current record":       {manifest: widget("v2")},
		"an old record":          {manifest: widget("v1") + "---\n" + widget("v2") + "---\n" + widget("v0"), want: "record:v0,v1"},
		"a half-moved record":    {manifest: widget("v2") + "---\n" + widget("v2"), halfMoved: true, want: "child:"},
		"a CRD that can go back": {manifest: copyOfCRD("v1:storage v2")},
		"one that cannot":        {manifest: copyOfCRD("v1:storage"), want: "record:"},
		"and comes last":         {manifest: widget("v1") + "---\n" + copyOfCRD("v1:storage"), want: "record:v1"},
	} {
		listed := &metav1.ObjectMeta{}
		if apiVersion, kind, found := strings.Cut(c.owner, " "); found {
			listed.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind}}
		}
		if c.halfMoved {
			listed.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: fieldManager}}
		}
		scan := New(nil).NewScan([]*crdmodel.Definition{crdtest.Define("v1:unserved v2:storage")}, nil)
		scan.findOwners(t.Context(), Holder{}, listed)
		err := scan.scanRecord(Holder{}, listed, recordOf(c.manifest))
		if got := describe(scan.found.ByCRD["widgets.example.com"]); err != nil || got != c.want {
			t.Errorf("%s: got %q, want %q: %v", name, got, c.want, err)
		}
	}
}

func TestWhatAScanMisses(t *testing.T) {
	scan := New(nil).NewScan(nil, nil)
	scan.noteFailure("listed", nil)
	scan.noteFailure("deleted", apierrors.NewNotFound(schema.GroupResource{}, ""))
	scan.noteFailure("forbidden", apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no")))
	scan.noteFailure("down", apierrors.NewServiceUnavailable("down"))
	if !slices.Equal(scan.found.Forbidden, []string{"forbidden"}) || !slices.Equal(scan.found.Unreadable, []string{"down"}) {
		t.Errorf("got %+v", scan.found)
	}
}

func TestMoveOwners(t *testing.T) {
	move := Move{Release: crdtest.CRD("v1:unserved v2 v3:storage"), Version: "v3"}
	for owners, want := range map[string]string{
		"Widget/v1":           "v3",
		"Widget/v2":           "",
		"Gadget/v1":           "",
		"Gadget/v1 Widget/v0": "v1 v3",
	} {
		var references []metav1.OwnerReference
		for owner := range strings.FieldsSeq(owners) {
			kind, version, _ := strings.Cut(owner, "/")
			references = append(references, metav1.OwnerReference{APIVersion: "example.com/" + version, Kind: kind})
		}
		child := object("kind: Pod")
		child.SetOwnerReferences(references)
		var got []string
		if patch := crdtest.Must(move.moveOwners(t.Context(), child)); patch != nil {
			for _, owner := range patch.Metadata.OwnerReferences {
				got = append(got, path.Base(owner.APIVersion))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", owners, got, want)
		}
	}
}

func TestMoveRecord(t *testing.T) {
	errDown := errors.New("down")
	move := Move{Release: crdtest.CRD("v2:storage=x"), Version: "v2"}
	move.Convert = func(ctx context.Context, item *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if item.GetName() == "unconvertible" {
			return nil, errDown
		}
		return crdtest.Renaming(ctx, item, "v2")
	}
	for name, c := range map[string]struct {
		manifest, want string
		err            error
	}{
		"nothing to move":     {manifest: widget("v2")},
		"an object":           {manifest: widget("v1") + "spec: {a: b}\n", want: widget("v2") + "spec:\n  x: b\n"},
		"a copy of the CRD":   {manifest: copyOfCRD("v1:storage=a"), want: "name: v2"},
		"one of two can't be": {manifest: widget("v1") + "---\n" + widget("v1") + "metadata: {name: unconvertible}\n", err: errDown},
	} {
		secret := object("kind: Secret\ndata: {release: " + base64.StdEncoding.EncodeToString(recordOf(c.manifest)) + "}")
		patch, err := move.moveRecord(t.Context(), secret)
		if !errors.Is(err, c.err) || (patch == nil) != (c.want == "") {
			t.Fatalf("%s: got %v, %v", name, patch, err)
		}
		if patch == nil {
			continue
		}
		var release struct{ Manifest string }
		text := crdtest.Must(base64.StdEncoding.DecodeString(patch.Data["release"]))
		crdtest.Must(0, json.Unmarshal(crdtest.Must(decompress(text)), &release))
		if !strings.Contains(release.Manifest, c.want) {
			t.Errorf("%s: got %s", name, release.Manifest)
		}
	}
}

func TestCurrentRevision(t *testing.T) {
	for statuses, want := range map[string]int{
		"superseded deployed":             2,
		"deployed failed pending-upgrade": 1,
		"failed failed":                   2,
		"superseded uninstalled":          0,
	} {
		var history []revision
		for i, status := range strings.Fields(statuses) {
			history = append(history, revision{number: i + 1, status: status})
		}
		if got, installed := currentRevision(history); installed != (want > 0) || installed && got.number != want {
			t.Errorf("%s: got %v, %t", statuses, got, installed)
		}
	}
}

func TestAMoveGivesEachFieldBack(t *testing.T) {
	release := fieldpath.NewSet(fieldpath.MakePathOrDie("data", "release"))
	label := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "labels", "a"))
	before := []metav1.ManagedFieldsEntry{
		withFields(metav1.ManagedFieldsEntry{Manager: "helm"}, release.Union(label)),
		withFields(metav1.ManagedFieldsEntry{Manager: "other"}, label),
	}
	if _, changed := handBack(before); changed || isHalfMoved(&metav1.ObjectMeta{ManagedFields: before}) {
		t.Error("an object that was never moved counts as half moved")
	}

	// The server gives the field that the first write changes to us.
	between := withClaims(before)
	between[0] = withFields(between[0], crdmodel.Owned(between[0]).Difference(release))
	if !isHalfMoved(&metav1.ObjectMeta{ManagedFields: between}) {
		t.Error("a claim does not show an interrupted move")
	}
	between = append(between, withFields(metav1.ManagedFieldsEntry{Manager: fieldManager}, release))

	after, changed := handBack(between)
	if !changed || !reflect.DeepEqual(after, before) {
		t.Errorf("got %v, want %v", after, before)
	}
}
