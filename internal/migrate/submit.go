package migrate

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// RefusedError means that an operation has failed, or that the cluster's state rules it out. Any other error leaves that open.
type RefusedError struct{ Err error }

func (e RefusedError) Error() string { return e.Err.Error() }

func (e RefusedError) Unwrap() error { return e.Err }

var errNotInstalled = errors.New("the svm.dev API is not installed in this cluster: " +
	"install svm-controller, or run kubectl svm migrate without --submit")

// isNotInstalled tells the bare 404 of an unknown path from the Status that a missing object gets.
func isNotInstalled(err error) bool {
	return apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err)
}

// Submit hands the pending migrations to the controller. Without a name, each gets a generated one.
func Submit(ctx context.Context, clients *cluster.Clients, migrations Migrations, name string) (Migrations, error) {
	client, err := svmclient.For(clients)
	if err != nil {
		return nil, err
	}
	migrations = slices.Clone(migrations)
	for i, m := range migrations {
		if m.Phase.Finished() {
			continue
		}
		object := &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: m.Spec}
		if name == "" {
			object.GenerateName = m.Spec.Resource.Resource + "-"
		}
		created, err := client.Create(ctx, object, metav1.CreateOptions{})
		switch {
		case isNotInstalled(err):
			return nil, RefusedError{Err: errNotInstalled}
		case err != nil:
			migrations[i].fail(ReasonNotSubmitted, err.Error())
		default:
			migrations[i] = FromObject(created)
		}
	}
	return migrations, nil
}

// Get reads submitted migrations. It also takes svm/NAME, and what kubectl prints with -o name.
func Get(ctx context.Context, clients *cluster.Clients, names []string) (Migrations, error) {
	client, err := svmclient.For(clients)
	if err != nil {
		return nil, err
	}
	var migrations Migrations
	for _, name := range names {
		object, err := client.Get(ctx, path.Base(name), metav1.GetOptions{})
		switch {
		case isNotInstalled(err):
			return nil, RefusedError{Err: errNotInstalled}
		case apierrors.IsNotFound(err):
			return nil, RefusedError{Err: err}
		case err != nil:
			return nil, err
		}
		migrations = append(migrations, FromObject(object))
	}
	return migrations, nil
}

// Wait reads each migration once a round, and makes at most 40 requests a second.
const (
	minWaitInterval  = 250 * time.Millisecond
	waitIntervalEach = 25 * time.Millisecond
)

// WaitOptions configure Wait. All of them must be set.
type WaitOptions struct {
	Migrations Migrations
	Clock      clock.WithTicker
	Progress   Progress
}

// Wait polls submitted migrations until all have finished, one has failed or ctx ends, and rides out an outage.
// It always returns their last known state. An error means that an outcome cannot be learnt.
func Wait(ctx context.Context, clients *cluster.Clients, o WaitOptions) (migrations Migrations, lost error) {
	client, err := svmclient.For(clients)
	if err != nil {
		return o.Migrations, err
	}
	migrations = slices.Clone(o.Migrations)
	// A ticker keeps the rounds on schedule however long each takes, which cluster/poll does not.
	ticker := o.Clock.NewTicker(max(minWaitInterval, time.Duration(len(migrations))*waitIntervalEach))
	defer ticker.Stop()
	update, stop := o.Progress(migrations)
	defer stop()
	failed := func(m Migration) bool { return m.Name != "" && m.Phase == svmv1.PhaseFailed }
	for lost == nil && !migrations.AllFinished() && !slices.ContainsFunc(migrations, failed) {
		select {
		case <-ctx.Done():
			return migrations, nil
		case <-ticker.C():
		}
		for i := range migrations {
			lost = errors.Join(lost, migrations[i].refresh(ctx, client))
			update(i, migrations[i])
		}
	}
	return migrations, lost
}

func (m *Migration) refresh(ctx context.Context, client *svmclient.Client) error {
	if m.Phase.Finished() {
		return nil
	}
	object, err := client.Get(ctx, m.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		*m = FromObject(object)
	case apierrors.IsNotFound(err) && !isNotInstalled(err):
		return fmt.Errorf("%s was deleted before its result was seen", m.Name)
	case apierrors.IsUnauthorized(err):
		return err
	case ctx.Err() == nil:
		m.Reason = svmv1.ReasonOutage
		m.Message = err.Error()
	}
	return nil
}
