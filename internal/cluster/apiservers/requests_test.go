package apiservers

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

func TestOtherClientsCannotMakeAServerSeemToHaveAnswered(t *testing.T) {
	secrets := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	state := func(gets ...int) (s State) {
		for _, n := range gets {
			s.Servers = append(s.Servers, Server{Metrics: Metrics{Traffic: map[schema.GroupVersionResource]Traffic{secrets: {Gets: n}, {Resource: "pods"}: {Gets: 7 * n}}}})
		}
		return s
	}
	for name, c := range map[string]struct{ after, want []int }{
		"only ours":                      {[]int{105, 103}, []int{5, 3}},
		"one server got all":             {[]int{108, 100}, []int{8, 0}},
		"and the other got a stranger's": {[]int{108, 104}, []int{4, 0}},
		"nothing is counted":             {[]int{100, 100}, []int{0, 0}},
	} {
		got := state(c.after...).Answered(8, catalog.Resource{GVR: secrets}, func(t Traffic) int { return t.Gets }, state(100, 100))
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
