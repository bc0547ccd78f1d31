package writer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

func TestOnlyEvidenceSparesTheDryRun(t *testing.T) {
	same := object("5", "m v2")
	for name, c := range map[string]struct {
		listed, unsampled bool
		sample            []answer
		predicts          bool
	}{
		"nothing listed, nothing changes": {sample: []answer{same, same}},
		"a mutator is listed":             {listed: true, predicts: true},
		"no sample was taken":             {unsampled: true, predicts: true},
		"the sample changes":              {sample: []answer{same, same.withSpec(`{"x":1}`)}, predicts: true},
		"the sample gains a label":        {sample: []answer{same, same.withLabel()}, predicts: true},
		"the sample cannot be read":       {sample: []answer{denied}, predicts: true},
		"the sample's dry run fails":      {sample: []answer{same, unexplained}, predicts: true},
		"the sample is gone":              {sample: []answer{gone}, predicts: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, client := newWriter(c.sample...)
			w.suspicion = suspicion{}
			w.MayMutate = func(context.Context) bool { return c.listed }
			if !c.unsampled {
				if err := w.Sample(t.Context(), []gcmonitor.Object{same.task().Object}); err != nil {
					t.Fatal(err)
				}
			}
			if len(client.requests) != len(c.sample) || strings.Contains(client.log()+" ", "apply ") {
				t.Errorf("the sample was %q", client.log())
			}
			client.answers, client.requests = []answer{same}, nil
			_, err := w.Try(t.Context(), same.task())
			whole := slices.ContainsFunc(client.requests, func(r metaclient.Request) bool { return r.Accept != metaclient.AcceptMetadata })
			want := map[bool]string{true: "get apply? apply", false: "apply"}[c.predicts]
			if err != nil || client.log() != want || whole != c.predicts {
				t.Errorf("requests %q, whole %t, error %v", client.log(), whole, err)
			}
		})
	}
}

func TestASampleIsSmallAndReachesEveryNamespace(t *testing.T) {
	inNamespaces := func(sizes ...int) (objects []gcmonitor.Object) {
		for namespace, size := range sizes {
			for i := range size {
				objects = append(objects, gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: fmt.Sprint("n", namespace), Name: fmt.Sprint(i)}))
			}
		}
		return objects
	}
	namespaces := map[string]bool{}
	for _, object := range chooseSample(inNamespaces(1, 500, 1, 1)) {
		namespaces[object.NamespacedName().Namespace] = true
	}
	if len(namespaces) != 4 {
		t.Errorf("the sample is from %v", namespaces)
	}
	if sample := chooseSample(inNamespaces(slices.Repeat([]int{4}, 5000)...)); len(sample) > 200 {
		t.Errorf("the sample has %d of 20000 objects", len(sample))
	}
}

func TestAChangeThatTheDryRunHidStopsTheWriter(t *testing.T) {
	same := object("5", "m v2")
	w, client := newWriter(same, same, object("6", "m v2").withSpec(`{"x":1}`), same)
	w.suspicion.unlisted = false
	first := describe(w.Try(t.Context(), same.task()))
	second := describe(w.Try(t.Context(), same.task()))
	if !strings.Contains(first, "saved in a safe place") || !strings.HasPrefix(second, "error: stopped writing at ns/a") || client.log() != "get apply? apply save get apply?" {
		t.Errorf("%q and then %q, after %q", first, second, client.log())
	}
}
