package apiservers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// IdentityLabel selects the API servers' Leases in kube-system.
const IdentityLabel = "apiserver.kubernetes.io/identity=kube-apiserver"

// A server renews its Lease every 10 s. The Lease of a dead one stays for an hour.
const (
	leaseFreshness = 35 * time.Second
	renewalPeriod  = 12 * time.Second
)

// liveLeases returns the names of the live servers' Leases. It watches a Lease that looks old for one renewal period,
// since its server's clock may only be behind. It waits as long for a first Lease: a starting server answers before it has one.
func (p *Pool) liveLeases(ctx context.Context, conn *Conn) ([]string, error) {
	began := p.clock.Now()
	var live []string
	err := poll.Until(ctx, p.clock, time.Second, func() (bool, error) {
		leases, err := conn.identityLeases(ctx)
		if err != nil {
			return false, err
		}
		var undecided bool
		p.renewals, live, undecided = p.renewals.after(leases, p.clock.Now())
		mayBeStarting := len(live) == 0 && !p.leaseless && p.clock.Since(began) < renewalPeriod
		return !undecided && !mayBeStarting, nil
	})
	if err != nil {
		return nil, err
	}
	p.leaseless = len(live) == 0
	return live, nil
}

func (c *Conn) identityLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	list, err := c.coordination.Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: IdentityLabel})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// renewals is what has been seen of each Lease.
type renewals map[string]renewal

type renewal struct {
	resourceVersion     string
	firstSeen, lastSeen time.Time
	// behind means that the Lease was renewed with an old time in it.
	behind   bool
	hostname string
}

// after takes in one list of the Leases. undecided means that a Lease looks old, and has not been watched long enough to tell.
// It measures age from the newest renewal, because this machine's clock may be wrong.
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
		seen := earlier[lease.Name]
		looksOld := newest.Sub(lease.Spec.RenewTime.Time) > leaseFreshness
		if seen.resourceVersion != lease.ResourceVersion {
			behind := looksOld && (seen.behind || now.Sub(seen.lastSeen) < leaseFreshness)
			seen = renewal{resourceVersion: lease.ResourceVersion, firstSeen: now, behind: behind}
		}
		seen.lastSeen = now
		seen.hostname = safetext.Line(cmp.Or(lease.Labels[corev1.LabelHostname], lease.Name))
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

func (r renewals) hostnames(leases []string) map[string]string {
	hostnames := map[string]string{}
	for _, lease := range leases {
		hostnames[lease] = r[lease].hostname
	}
	return hostnames
}

// describeUnreached names the servers that were not reached. Only encryption metrics tie a
// server to its Lease, so without them it can only name the candidates.
func (s State) describeUnreached() string {
	var candidates []string
	for _, lease := range s.Leases {
		if !slices.ContainsFunc(s.Servers, func(server Server) bool { return server.Lease == lease }) {
			candidates = append(candidates, s.Hostnames[lease])
		}
	}
	slices.Sort(candidates)
	names := strings.Join(candidates, ", ")
	if len(candidates) > s.Unreached {
		names = "among " + names
	}
	return fmt.Sprintf("%d of %d live API servers could not be reached (%s)", s.Unreached, len(s.Leases), names)
}

// unreached counts the live Leases that no server answers for. A server that shows no ID stands for any one.
func unreached(servers []endpoint, leases []string) int {
	missing := len(leases)
	for _, lease := range leases {
		if slices.ContainsFunc(servers, func(s endpoint) bool { return s.IDHash == keyconfig.Hash(lease) }) {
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

// nameTheLastServer gives a server that shows no ID the hostname in the one Lease that no other has.
func (s *State) nameTheLastServer() {
	unclaimed := slices.DeleteFunc(slices.Clone(s.Leases), func(lease string) bool {
		return slices.ContainsFunc(s.Servers, func(server Server) bool { return server.Lease == lease })
	})
	at := slices.IndexFunc(s.Servers, func(server Server) bool { return server.IDHash == "" })
	if at >= 0 && len(unclaimed) == 1 && len(s.Servers) == len(s.Leases) {
		s.Servers[at].Hostname = s.Hostnames[unclaimed[0]]
	}
}
