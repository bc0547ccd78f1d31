// Package migrate plans a migration for each selected resource, and runs them in this process or submits them to the controller.
package migrate

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Reasons that the API does not have.
const (
	ReasonInterrupted  = "Interrupted"
	ReasonSubmitted    = "Submitted"
	ReasonNotSubmitted = "NotSubmitted"
)

// Migration is one resource's migration, whether it runs here or in the controller. Only a submitted one has a Name.
type Migration struct {
	Name, Resource, Reason, Message string
	Spec                            svmv1.StorageVersionMigrationSpec
	svmv1.StorageVersionMigrationStatus

	custom, untrimmed bool // as in selection.Resource
}

// Migrations are those that are run or followed together.
type Migrations []Migration

// Progress is called when work starts. Then update is called with each change, maybe concurrently, and last of all stop.
type Progress func(Migrations) (update func(i int, m Migration), stop func())

// Plan returns a migration for each resource, with the rest of its spec from template. It is pending, or has failed already.
func Plan(resources []selection.Resource, keys selection.Keys, template svmv1.StorageVersionMigrationSpec) (planned Migrations) {
	for _, r := range resources {
		spec := template
		spec.Resource = svmv1.Resource{Group: r.GVR.Group, Version: r.GVR.Version, Resource: r.GVR.Resource}
		if expect := keys.For(r.GVR.GroupResource()); expect != (svmv1.Encryption{}) {
			spec.Encryption = &expect
		}
		m := Migration{Resource: r.Name, Reason: svmv1.ReasonQueued, Spec: spec, custom: r.Custom, untrimmed: r.Untrimmed}
		m.Phase = svmv1.PhasePending
		if r.Reason != "" {
			m.fail(r.Reason, r.Message)
		}
		planned = append(planned, m)
	}
	return planned
}

// Retry returns a pending migration that does not redo what m, a submitted one, had finished when it failed.
func (m Migration) Retry() (Migration, error) {
	if m.Phase != svmv1.PhaseFailed {
		return m, RefusedError{Err: fmt.Errorf("%s is %s: only a failed migration can be retried", m.Name, m.Phase)}
	}
	retry := Migration{Resource: m.Resource, Reason: svmv1.ReasonQueued, Spec: m.Spec}
	retry.Phase = svmv1.PhasePending
	retry.Spec.RetryOf = m.Name
	return retry, nil
}

// FromObject returns the state of a submitted migration.
func FromObject(object *svmv1.StorageVersionMigration) Migration {
	m := Migration{
		Name:                          object.Name,
		Resource:                      object.Spec.Resource.GroupResource().String(),
		Spec:                          object.Spec,
		StorageVersionMigrationStatus: object.Status,
	}
	m.Reason, m.Message = svmclient.State(object.Status)
	if m.Phase == "" {
		m.setPhase(svmv1.PhasePending, ReasonSubmitted, "svm-controller has not picked it up yet")
	}
	return m
}

func (m *Migration) setPhase(phase svmv1.Phase, reason, message string) {
	m.Phase = phase
	m.Reason = reason
	m.Message = message
}

func (m *Migration) fail(reason, message string) { m.setPhase(svmv1.PhaseFailed, reason, message) }

// AnyFailed reports whether a migration has failed.
func (ms Migrations) AnyFailed() bool {
	return slices.ContainsFunc(ms, func(m Migration) bool { return m.Phase == svmv1.PhaseFailed })
}

// AllFinished reports whether each migration has succeeded or failed.
func (ms Migrations) AllFinished() bool {
	return !slices.ContainsFunc(ms, func(m Migration) bool { return !m.Phase.Finished() })
}
