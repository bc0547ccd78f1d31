package rotate

import (
	"context"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// oneLease is an API with room for one Lease.
type oneLease struct {
	coordinationv1client.LeaseInterface
	holder string
	// rival takes the Lease just before a Create.
	rival string
}

type coordination struct {
	coordinationv1client.CoordinationV1Interface
	lease *oneLease
}

func (c coordination) Leases(string) coordinationv1client.LeaseInterface { return c.lease }

func (l *oneLease) Get(_ context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	if l.holder == "" {
		return nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), name)
	}
	return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: new(l.holder)}}, nil
}

func (l *oneLease) Create(_ context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	if l.rival != "" {
		l.holder = l.rival
		return nil, apierrors.NewAlreadyExists(coordinationv1.Resource("leases"), lease.Name)
	}
	l.holder = *lease.Spec.HolderIdentity
	return lease, nil
}

func (l *oneLease) Delete(context.Context, string, metav1.DeleteOptions) error {
	l.holder = ""
	return nil
}

func TestTheLeaseHasOneRotation(t *testing.T) {
	const another = "another rotation"
	for name, test := range map[string]struct {
		lease              oneLease
		held, afterRelease string
		refusal            string
	}{
		"free":            {held: "ours"},
		"ours already":    {lease: oneLease{holder: "ours"}, held: "ours"},
		"another's":       {lease: oneLease{holder: "theirs"}, held: "theirs", afterRelease: "theirs", refusal: another},
		"taken meanwhile": {lease: oneLease{rival: "theirs"}, held: "theirs", afterRelease: "theirs", refusal: another},
	} {
		live := testCluster(nil)
		live.Coordination = coordination{lease: &test.lease}
		err := live.holdLease(t.Context(), "ours", "encryption.yaml")
		if !refusedWith(err, test.refusal) || test.lease.holder != test.held {
			t.Errorf("%s: held by %q: %v", name, test.lease.holder, err)
		}
		err = live.releaseLease(t.Context(), "ours")
		if !refusedWith(err, test.refusal) || test.lease.holder != test.afterRelease {
			t.Errorf("%s: left to %q: %v", name, test.lease.holder, err)
		}
	}
}
