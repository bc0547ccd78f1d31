package check

import (
	"errors"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestWhichHelmReleaseAChartIsFor(t *testing.T) {
	const widgets = "widgets.example.com"
	origin := manifests.Origin{Chart: "shop", Part: manifests.InTemplates}
	deployment := manifests.Object{Origin: origin, Kind: schema.GroupVersionKind{Kind: "Deployment"}, Name: cache.NewObjectName("", "east")}
	release := func(name, chart string, objects ...references.ObjectID) references.HelmRelease {
		return references.HelmRelease{Name: cache.NewObjectName("ns", name), Chart: chart, Objects: sets.New(objects...)}
	}
	type releases = []references.HelmRelease
	for name, c := range map[string]struct {
		recorded  releases
		annotated bool
		want      string
	}{
		"none":                         {},
		"one of that chart":            {recorded: releases{release("a", "shop"), release("b", "other", crdID(widgets))}, want: "a"},
		"the one with its objects":     {recorded: releases{release("a", "shop", crdID(widgets)), release("b", "shop", idOf(deployment))}, want: "b"},
		"or else with its CRDs":        {recorded: releases{release("a", "shop"), release("b", "shop", crdID(widgets))}, want: "b"},
		"two that nothing tells apart": {recorded: releases{release("a", "shop"), release("b", "shop")}, want: "a b"},
		"a chart that was renamed":     {recorded: releases{release("a", "old", crdID(widgets)), release("b", "other")}, want: "a"},
		"records in SQL":               {annotated: true, want: "sql"},
	} {
		in := installer{release: manifests.Release{
			CRDs:    []manifests.CRD{{CustomResourceDefinition: crdtest.CRD("v1:storage"), Origin: origin}},
			Objects: []manifests.Object{deployment},
		}}
		if c.annotated {
			in.installed = []metav1.ObjectMeta{{Name: widgets, Annotations: map[string]string{helmReleaseAnnotation: "sql"}}}
		}
		var got []string
		for _, found := range in.identify("shop", c.recorded) {
			got = append(got, found.Name.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestJudgeService(t *testing.T) {
	absent := apierrors.NewNotFound(schema.GroupResource{}, "")
	inDefault := cache.NewObjectName("default", "hook")
	for name, c := range map[string]struct {
		service serviceFacts
		want    verdict.Verdict
	}{
		"it exists":                     {serviceFacts{changes: true}, ""},
		"a new CRD comes first":         {serviceFacts{err: absent}, verdict.Fine},
		"the release brings it":         {serviceFacts{err: absent, changes: true, inRelease: true}, verdict.Fine},
		"nothing does":                  {serviceFacts{err: absent, changes: true}, verdict.Unsafe},
		"helm template without -n":      {serviceFacts{name: inDefault, err: absent, inRelease: true, helmNamespace: "shop"}, verdict.Unsafe},
		"it cannot be read":             {serviceFacts{err: errors.New("no"), changes: true}, verdict.Unknown},
		"and could not change anything": {serviceFacts{err: errors.New("no")}, ""},
	} {
		var got verdict.Verdict
		for _, problem := range judgeService(c.service) {
			got = problem.Verdict
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALossNamesItsVersionAndEvent(t *testing.T) {
	for next, want := range map[string]string{
		"v1:storage=a":       "spec.b would be lost when the release is applied",
		"v1=ab v2:storage=a": "spec.b would be lost at the next write: the storage version, v2,",
		"v1:storage=ab v2=a": "spec.b would be lost at any write through v2: v2 does not keep such values, and as the preferred version",
	} {
		findings := judge(gather(t, "v1:storage=ab", next, "v1=ab", "", "")).Findings
		if len(findings) != 1 || !strings.HasPrefix(findings[0].Message, want) {
			t.Errorf("%s: got %v", next, findings)
		}
	}
}
