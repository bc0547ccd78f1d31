package rotate

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The Lease keeps apart rotations that start from copies of one file, on different machines. It never
// expires: an interrupted rotation has keys on the servers that the other's files would take away.
const (
	leaseName      = "kubectl-svm-rotate"
	fileAnnotation = "svm.dev/encryption-config"
)

// ownLease returns nil if there is none, and an error if it is another rotation's.
func (c *liveCluster) ownLease(ctx context.Context, id string) (*coordinationv1.Lease, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	lease, err := c.leases().Get(ctx, leaseName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case ptr.Deref(lease.Spec.HolderIdentity, "") != id:
		return nil, blockedf("another rotation of this cluster is unfinished, of %s. Finish it there, or end it there with --abort. "+
			"If that cannot be, start from the file that every API server runs, after kubectl delete lease -n kube-system %s",
			lease.Annotations[fileAnnotation], leaseName)
	}
	return lease, nil
}

func (c *liveCluster) holdLease(ctx context.Context, id, path string) error {
	held, err := c.ownLease(ctx, id)
	if held != nil || err != nil {
		return err
	}
	host, _ := os.Hostname() // It only helps to find the file.
	creating, cancel := bounded(ctx)
	defer cancel()
	_, err = c.leases().Create(creating, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: leaseName, Annotations: map[string]string{fileAnnotation: host + ":" + path}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &id},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsAlreadyExists(err):
		_, err = c.ownLease(ctx, id)
	case apierrors.IsForbidden(err):
		return blockedf("taking the Lease that keeps other rotations out: %w", err)
	}
	return err
}

// checkLeasePermissions finds out at the start what would otherwise show only at the very end.
func (c *liveCluster) checkLeasePermissions(ctx context.Context) (findings []verdict.Finding, _ error) {
	for _, needed := range []authorizationv1.ResourceAttributes{{Verb: "create"}, {Verb: "delete", Name: leaseName}} {
		allowed, err := c.mayUseLeases(ctx, needed)
		if err != nil {
			return nil, fmt.Errorf("asking whether you may %s Leases: %w", needed.Verb, err)
		}
		if !allowed {
			findings = append(findings, verdict.Finding{
				Verdict: verdict.Blocked,
				Kind:    kindForbidden,
				Message: fmt.Sprintf("you may not %s the Lease %s in kube-system, which keeps other rotations out", needed.Verb, leaseName),
				Remedy:  verdict.Remedy{Action: "Get that permission"},
			})
		}
	}
	return findings, nil
}

func (c *liveCluster) mayUseLeases(ctx context.Context, needed authorizationv1.ResourceAttributes) (bool, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	needed.Namespace = metav1.NamespaceSystem
	needed.Group = coordinationv1.GroupName
	needed.Resource = "leases"
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &needed}}
	// A review stores nothing. A dry run keeps it from looking like a write in the audit log.
	answer, err := c.Authorization.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return false, err
	}
	return answer.Status.Allowed, nil
}

func (c *liveCluster) releaseLease(ctx context.Context, id string) error {
	lease, err := c.ownLease(ctx, id)
	if lease != nil {
		deleting, cancel := bounded(ctx)
		defer cancel()
		err = c.leases().Delete(deleting, leaseName, *metav1.NewPreconditionDeleteOptions(string(lease.UID)))
	}
	if err != nil {
		return fmt.Errorf("deleting the Lease %s: %w", leaseName, err)
	}
	return nil
}

// Unfinished is a rotation that has begun and not ended. It may be running.
type Unfinished struct {
	// Host is the machine that has the rotation's files, and Path the EncryptionConfiguration there.
	Host, Path string
	Since      time.Time
}

// FindUnfinished returns nil if the cluster has none. It lists, since that is the permission that reading the API servers takes.
func FindUnfinished(ctx context.Context, clients *cluster.Clients) (*Unfinished, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, leaseName).String()}
	leases, err := clients.Coordination.Leases(metav1.NamespaceSystem).List(ctx, byName)
	if err != nil || len(leases.Items) == 0 {
		return nil, err
	}
	lease := leases.Items[0]
	host, path, _ := strings.Cut(lease.Annotations[fileAnnotation], ":")
	return &Unfinished{Host: host, Path: path, Since: lease.CreationTimestamp.Time}, nil
}
