package apiservers

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/pacing"
)

// IdentityLabel selects the API servers' Leases in kube-system.
const IdentityLabel = "apiserver.kubernetes.io/identity=kube-apiserver"

// A server renews its Lease every 10 s. The Lease of a dead one stays for an hour.
const (
	leaseFreshness = 35 * time.Second
	renewalPeriod  = 12 * time.Second
)

// liveLeases watches a Lease that looks old for one renewal period, since its server's clock may only be behind.
func (p *Pool) liveLeases(ctx context.Context, conn *Conn) ([]string, error) {
	for {
		list, err := conn.coordination.Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: IdentityLabel})
		if err != nil {
			return nil, err
		}
		var live []string
		var undecided bool
		if p.renewals, live, undecided = p.renewals.after(list.Items, p.clock.Now()); !undecided {
			return live, nil
		}
		if err := pacing.Sleep(ctx, p.clock, time.Second); err != nil {
			return nil, err
		}
	}
}

// renewals is what has been seen of each Lease.
type renewals map[string]renewal

type renewal struct {
	resourceVersion     string
	firstSeen, lastSeen time.Time
	// behind means that the Lease was renewed with an old time in it.
	behind bool
}

// after takes in one list of the Leases. It measures age from the newest renewal, because this machine's clock may be wrong.
func (earlier renewals) after(leases []coordinationv1.Lease, now time.Time) (next renewals, live []string, undecided bool) {
	leases = slices.DeleteFunc(leases, func(lease coordinationv1.Lease) bool { return lease.Spec.RenewTime == nil })
	var newest time.Time
	for _, lease := range leases {
		if lease.Spec.RenewTime.After(newest) {
			newest = lease.Spec.RenewTime.Time
		}
	}
	next = renewals{}
	for _, lease := range leases {
		seen, looksOld := earlier[lease.Name], newest.Sub(lease.Spec.RenewTime.Time) > leaseFreshness
		if seen.resourceVersion != lease.ResourceVersion {
			behind := looksOld && (seen.behind || now.Sub(seen.lastSeen) < leaseFreshness)
			seen = renewal{resourceVersion: lease.ResourceVersion, firstSeen: now, behind: behind}
		}
		seen.lastSeen = now
		next[lease.Name] = seen
		switch unchanged := now.Sub(seen.firstSeen); {
		case !looksOld, seen.behind && unchanged <= leaseFreshness:
			live = append(live, lease.Name)
		case unchanged < renewalPeriod:
			undecided = true
		}
	}
	return next, live, undecided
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
