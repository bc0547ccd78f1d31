package assurance

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// whyListsMayLackObjects stands against any count through the API, which reads only the objects that are listed. A
// restore under a running server leaves its watch cache as it was, and nothing tells that from a mere restart of etcd.
func whyListsMayLackObjects(state apiservers.State) string {
	at := slices.IndexFunc(state.Servers, func(s apiservers.Server) bool { return s.LostEtcd })
	if at < 0 {
		return ""
	}
	return fmt.Sprintf("%s has lost its connection to etcd since it started, and if etcd was restored then, its lists may lack objects: "+
		"give --etcd-servers, or restart the API server", state.Servers[at].Name())
}
