package controller_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const leaseName = "svm-controller"

// electing returns the flags of a replica that renews often, and gives up after the deadline.
func electing(renewDeadline, leaseDuration string) []string {
	return []string{
		noSettling, "--leader-elect", "--leader-elect-retry-period=200ms",
		"--leader-elect-renew-deadline=" + renewDeadline, "--leader-elect-lease-duration=" + leaseDuration,
	}
}

// patient replicas never see a Lease expire within a test.
func patient() []string { return electing("50m", "1h") }

func lease(t *testing.T, h *harness.T) coordinationv1.LeaseSpec {
	t.Helper()
	lease, err := h.Kube.CoordinationV1().Leases(harness.ControllerNamespace).Get(t.Context(), leaseName, metav1.GetOptions{})
	h.Must(err)
	return lease.Spec
}

func isLeaseRequest(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/leases/"+leaseName) }

func TestMainPathShutdownSavesAndHandsOver(t *testing.T) {
	h := exclusive(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	leader := h.StartController(patient()...)
	name := h.Submit(slowly(w))
	h.WaitFor(name, underWay)

	h.Must(leader.Stop())
	if holder := ptr.Deref(lease(t, h).HolderIdentity, ""); holder != "" {
		t.Errorf("the Lease is still held by %s", holder)
	}
	saved := h.WaitPhase(name, svmv1.PhaseRunning)
	h.Must(migratedStays(h, w, int(saved.Status.Counts.Rewritten))(t.Context()))

	h.SetMaxQPS(name, 0)
	h.StartController(patient()...)
	if counts := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts; counts.Rewritten != n {
		t.Errorf("counts are %+v, want all %d rewritten", counts, n)
	}
	expectMigrated(h, w, n)
}

func TestStandbyTakesOverWhenRenewalHangs(t *testing.T) {
	h := exclusive(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	var leaderWrites, standbyWrites, writesAtTakeover, standbyTries atomic.Int64
	var hanging atomic.Bool
	leader := startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		if isWidgetWrite(r) {
			leaderWrites.Add(1)
		} else if isLeaseRequest(r) && hanging.Load() {
			return harness.Block(nil)
		}
		return nil
	}), electing("8s", "10s")...)
	name := h.Submit(slowly(w))
	h.WaitFor(name, underWay)
	startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		switch {
		case isWidgetWrite(r):
			standbyWrites.Add(1)
		case isLeaseRequest(r) && r.Method == http.MethodPut:
			writesAtTakeover.CompareAndSwap(0, leaderWrites.Load())
		case isLeaseRequest(r):
			standbyTries.Add(1)
		}
		return nil
	}), patient()...)
	h.EventuallyDuring(name, reaches(&standbyTries, 3))
	if standbyWrites.Load() > 0 {
		t.Error("the standby wrote objects")
	}

	hanging.Store(true)
	h.EventuallyDuring(name, reaches(&standbyWrites, 1))
	h.SetMaxQPS(name, 0)
	counts := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts
	expectMigrated(h, w, n)
	if counts.Rewritten+counts.Superseded != n {
		t.Errorf("counts are %+v", counts)
	}
	if late := leaderWrites.Load() - writesAtTakeover.Load(); late > 0 {
		t.Errorf("the old leader sent %d writes after the takeover", late)
	}
	expectLeaseLost(t, h, leader)
}

func expectLeaseLost(t *testing.T, h *harness.T, replica *harness.Process) {
	t.Helper()
	if result := h.Wait(replica); result.ExitCode != 1 || !strings.Contains(result.Stderr, "lost the leader election Lease") {
		t.Errorf("the replica ended with %s", result)
	}
}

func TestLeaderStopsWhenItsLeaseIsTaken(t *testing.T) {
	h := exclusive(t)
	w := staleWidgets(h, harness.SlowObjects)
	leader := h.StartController(patient()...)
	h.WaitFor(h.Submit(slowly(w)), underWay)

	_, err := h.Kube.CoordinationV1().Leases(harness.ControllerNamespace).Patch(t.Context(), leaseName,
		types.MergePatchType, []byte(`{"spec":{"holderIdentity":"another"}}`), metav1.PatchOptions{})
	h.Must(err)
	expectLeaseLost(t, h, leader)
	if h.Forms(w.Prefix())[w.APIVersion("v1")] == 0 || *lease(t, h).HolderIdentity != "another" {
		t.Error("the replica went on working, or released a Lease that it did not hold")
	}
}

func TestBulkWritesStarveNeitherLeaseNorStatus(t *testing.T) {
	h := exclusive(t)
	w := staleWidgets(h, harness.SlowObjects)
	var bulkConnections, otherConnections sync.Map
	var renewals, writes atomic.Int64
	release := make(chan struct{})
	// The only slot for a write stays taken, and the rate limit is used up.
	startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		switch {
		case isWidgetWrite(r):
			bulkConnections.Store(r.RemoteAddr, true)
			writes.Add(1)
			return harness.Block(release)
		case isLeaseRequest(r):
			renewals.Add(1)
			otherConnections.Store(r.RemoteAddr, "the Lease")
		case r.Method == http.MethodPut:
			otherConnections.Store(r.RemoteAddr, "status")
		}
		return nil
	}), append(patient(), "--max-in-flight=1", "--kube-api-qps=0.01", "--kube-api-burst=3")...) // The sample takes two.
	defer close(release)
	name := h.Submit(specOf(w))
	h.EventuallyDuring(name, reaches(&writes, 1))

	h.EventuallyDuring(name, reaches(&renewals, renewals.Load()+5))
	h.SetMaxQPS(name, 7)
	h.WaitFor(name, func(m *harness.Migration) bool { return m.Status.ObservedGeneration == 2 })
	for connection, use := range otherConnections.Range {
		if _, shared := bulkConnections.Load(connection); shared {
			t.Errorf("%s shares a connection with the bulk writes", use)
		}
	}
}
