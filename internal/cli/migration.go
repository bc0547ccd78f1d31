package cli

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Reasons that only the plugin gives.
const (
	reasonInterrupted     = "Interrupted"
	reasonDiscoveryFailed = "DiscoveryFailed"
	reasonSubmitted       = "Submitted"
	reasonNotSubmitted    = "NotSubmitted"
)

// migration is one resource's migration, whether it runs here or in the controller.
type migration struct {
	Name     string `json:"name,omitempty"` // Only a submitted migration has one.
	Resource string `json:"resource"`
	DryRun   bool   `json:"dryRun,omitempty"`
	Reason   string `json:"reason"`
	Message  string `json:"message,omitempty"`
	svmv1.StorageVersionMigrationStatus

	spec       svmv1.StorageVersionMigrationSpec
	checkpoint string
	custom     bool // A CRD defines the resource,
	untrimmed  bool // and lists old stored versions.
}

// newMigration returns a pending migration of resource, with the rest of its spec from template.
func newMigration(resource schema.GroupVersionResource, template svmv1.StorageVersionMigrationSpec) migration {
	template.Resource = svmv1.Resource{Group: resource.Group, Version: resource.Version, Resource: resource.Resource}
	m := migration{Resource: resource.GroupResource().String(), DryRun: template.DryRun, spec: template}
	m.Phase, m.Reason = svmv1.PhasePending, svmv1.ReasonQueued
	return m
}

// fromObject returns the state of a submitted migration.
func fromObject(object *svmv1.StorageVersionMigration) migration {
	m := migration{
		Name: object.Name, Resource: object.Spec.Resource.GroupResource().String(), DryRun: object.Spec.DryRun,
		StorageVersionMigrationStatus: object.Status, spec: object.Spec,
	}
	m.Reason, m.Message = svmclient.State(object.Status)
	if m.Phase == "" {
		m.Phase, m.Reason, m.Message = svmv1.PhasePending, reasonSubmitted, "svm-controller has not picked it up yet"
	}
	m.Conditions, m.ObservedGeneration, m.Checkpoint = nil, 0, ""
	return m
}

func (m *migration) fail(reason, message string) {
	m.Phase, m.Reason, m.Message = svmv1.PhaseFailed, reason, message
}

func (m *migration) label() string {
	if m.Name != "" {
		return m.Name
	}
	return m.Resource
}

// done returns the number of objects that have an outcome.
func (m *migration) done() int64 { return migrator.Counts(m.Counts).Done() }

// skipped is a resource that was left out.
type skipped struct {
	Resource string `json:"resource"`
	Why      string `json:"why"`
}

// migrationsResult is the result of migrate, wait and retry.
type migrationsResult struct {
	Migrations []migration `json:"migrations"`
	Skipped    []skipped   `json:"skipped,omitempty"`
	Warnings   []string    `json:"warnings,omitempty"`
	// NextCommand carries on after an interruption, or follows what was submitted.
	NextCommand string `json:"nextCommand,omitempty"`
}

func (r *migrationsResult) anyFailed() bool {
	return slices.ContainsFunc(r.Migrations, func(m migration) bool { return m.Phase == svmv1.PhaseFailed })
}

func (r *migrationsResult) allFinished() bool {
	return !slices.ContainsFunc(r.Migrations, func(m migration) bool { return !m.Phase.Finished() })
}

// exitCode is for a command that meant to see every migration to its end.
func (r *migrationsResult) exitCode(interrupted bool) int {
	switch {
	case interrupted && !r.allFinished():
		return exitInterrupted
	case r.anyFailed():
		return exitFailed
	case !r.allFinished():
		return exitUnknown
	}
	return exitOK
}
