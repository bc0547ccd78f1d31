// Package migrator rewrites every object of a resource.
package migrator

import (
	"context"

	"k8s.io/client-go/rest"
)

// Migrator runs migrations, any number at once, under one budget of requests.
type Migrator struct{ options Options }

// New returns a Migrator for the cluster at config.
func New(_ *rest.Config, options Options) (*Migrator, error) {
	return &Migrator{options: options.withHooks()}, nil
}

// Close releases the Migrator's connections.
func (m *Migrator) Close() error { return nil }

// Migrate runs one migration to its end. The error is nil for a success, an
// *Error for a failure, ErrPaused, or the context's. The Status is valid in every case.
func (m *Migrator) Migrate(context.Context, Request) (Status, error) {
	return Status{}, failf(ReasonNotMigratable, "the engine cannot write yet")
}
