package apiservers

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/encryption"
)

// IdentityLabel selects the API servers' Leases in kube-system.
const IdentityLabel = "apiserver.kubernetes.io/identity=kube-apiserver"

// A server renews its Lease every 10 s. The Lease of a dead one stays for an hour.
const leaseFreshness = 35 * time.Second

func (c *Conn) liveLeases(ctx context.Context) ([]string, error) {
	list, err := c.coordination.Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: IdentityLabel})
	if err != nil {
		return nil, err
	}
	return live(list.Items), nil
}

// live measures age from the newest renewal, because this machine's clock may be wrong.
func live(leases []coordinationv1.Lease) []string {
	leases = slices.DeleteFunc(leases, func(lease coordinationv1.Lease) bool { return lease.Spec.RenewTime == nil })
	var newest time.Time
	for _, lease := range leases {
		if lease.Spec.RenewTime.After(newest) {
			newest = lease.Spec.RenewTime.Time
		}
	}
	var names []string
	for _, lease := range leases {
		if newest.Sub(lease.Spec.RenewTime.Time) <= leaseFreshness {
			names = append(names, lease.Name)
		}
	}
	return names
}

// unreached counts the live Leases that no server answers for. A server that shows no ID stands for any one.
func unreached(servers []endpoint, leases []string) int {
	missing := len(leases)
	for _, lease := range leases {
		if slices.ContainsFunc(servers, func(s endpoint) bool { return s.IDHash == encryption.Hash(lease) }) {
			missing--
		}
	}
	for _, server := range servers {
		if server.IDHash == "" {
			missing--
		}
	}
	return max(missing, 0)
}
