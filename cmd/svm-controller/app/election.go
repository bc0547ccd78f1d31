package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-base/config"
	"k8s.io/klog/v2"
)

var errLeaseLost = errors.New("lost the leader election Lease")

// election decides which replica works.
type election struct {
	config.LeaderElectionConfiguration
	restConfig *rest.Config
	health     *leaderelection.HealthzAdaptor
}

// lead waits for the Lease and calls work, unless stop ends first. The context that work
// gets outlives stop, so that work can wind down under the Lease, and ends when the Lease is lost.
func (e election) lead(stop context.Context, work func(term context.Context) error) error {
	term, endTerm := context.WithCancel(context.WithoutCancel(stop))
	defer endTerm()
	if !e.LeaderElect {
		return work(term)
	}

	lock, err := e.newLock(endTerm)
	if err != nil {
		return err
	}
	elected := make(chan struct{})
	// ReleaseOnCancel stays off: it would delay OnStoppedLeading by a request that may hang.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          e.ResourceName,
		Lock:          lock,
		LeaseDuration: e.LeaseDuration.Duration,
		RenewDeadline: e.RenewDeadline.Duration,
		RetryPeriod:   e.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {
				lock.held.Store(true)
				close(elected)
			},
			OnStoppedLeading: endTerm,
		},
	})
	if err != nil {
		return fmt.Errorf("setting up leader election: %w", err)
	}
	e.health.SetLeaderElection(elector)
	electorDone := make(chan struct{})
	go func() {
		defer close(electorDone)
		elector.Run(term)
	}()

	select {
	case <-elected:
		err = work(term)
	case <-stop.Done():
	}
	lost := term.Err() != nil
	endTerm()
	<-electorDone
	if lost {
		return errLeaseLost
	}
	if elector.IsLeader() {
		if err := lock.release(context.WithoutCancel(stop)); err != nil {
			klog.FromContext(stop).Error(err, "Could not release the Lease, so the next leader must wait for it to expire")
		}
	}
	return err
}

func (e election) newLock(onTaken func()) (*leaseLock, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("naming this replica: %w", err)
	}
	restConfig := isolated(e.restConfig, leaseQPS)
	restConfig.Timeout = e.RenewDeadline.Duration / 2 // one hung request must not cost the Lease
	client, err := coordinationv1.NewForConfig(restConfig)
	if err != nil {
		return nil, fmt.Errorf("creating the Lease client: %w", err)
	}
	return &leaseLock{onTaken: onTaken, LeaseLock: resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.ResourceNamespace, Name: e.ResourceName},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname + "_" + string(uuid.NewUUID())},
	}}, nil
}

// leaseLock reports another holder as soon as it sees one.
// The elector alone would go on leading until its renew deadline.
type leaseLock struct {
	resourcelock.LeaseLock
	held    atomic.Bool
	onTaken func()
}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	if err == nil && l.held.Load() && record.HolderIdentity != l.Identity() {
		l.onTaken()
	}
	return record, raw, err
}

// release lets a standby take over without waiting for the Lease to expire.
func (l *leaseLock) release(ctx context.Context) error {
	// A renewal that was cancelled in flight can still land between the read and the write.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := l.LeaseLock.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return err
		}
		record.HolderIdentity = ""
		return l.Update(ctx, *record)
	})
}
