package crdmigrator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Options configure a Migrator. Only CRDs is required. With the rest left out, no value is lost and doubt stops the work.
type Options struct {
	// CRDs are names such as widgets.example.com. One that is not installed is waited for.
	CRDs []string

	// Pruning and Mutation, if Allow, write an object that would lose a value or that admission would change.
	// They need a Backup, and so does a CRD with the annotation svm.dev/pruning: Allow.
	Pruning  migrator.PruningPolicy
	Mutation migrator.MutationPolicy
	Backup   migrator.Backup
	// ManagedFields, if Relabel, trims although a manager still applies a field that only an old version has.
	ManagedFields migrator.ManagedFieldsPolicy
	// MinAssurance, if Assumed, goes on although the API servers cannot be checked, and needs fewer permissions.
	MinAssurance migrator.Assurance
	// Subresource "status" writes past the webhooks that match only the main resource.
	Subresource string
	// Pace defaults to Gentle, since the operator has other work to do.
	Pace migrator.Pace

	// Backoff is the wait after a failure. It doubles up to MaxBackoff. They default to 10 seconds and an hour.
	Backoff, MaxBackoff time.Duration
	// Engine has the limits and periods. It defaults to migrator.DefaultOptions.
	Engine *migrator.Options
	// Finished, if set, is called after each migration, concurrently for different CRDs. err is nil only if the CRD was trimmed.
	Finished func(crd string, status migrator.Status, err error)
}

func (o Options) withDefaults() Options {
	o.CRDs = slices.Compact(slices.Sorted(slices.Values(o.CRDs)))
	o.Pace = cmp.Or(o.Pace, migrator.PaceGentle)
	o.Backoff = cmp.Or(o.Backoff, 10*time.Second)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(o.Backoff, time.Hour))
	o.Engine = cmp.Or(o.Engine, new(migrator.DefaultOptions()))
	if o.Finished == nil {
		o.Finished = func(string, migrator.Status, error) {}
	}
	return o
}

func (o Options) validate() error {
	if len(o.CRDs) == 0 {
		return errors.New("Options.CRDs names no CRD")
	}
	var problems []error
	for _, name := range o.CRDs {
		if len(validation.IsDNS1123Subdomain(name)) > 0 || !crdmodel.MayBeCustom(schema.ParseGroupResource(name).Group) {
			problems = append(problems, fmt.Errorf("Options.CRDs: %q is not the name of a CRD, such as widgets.example.com", name))
		}
	}
	if o.Backup == nil && (o.Pruning == migrator.PruningAllow || o.Mutation == migrator.MutationAllow) {
		problems = append(problems, errors.New("Options.Backup must be set where Pruning or Mutation is Allow"))
	}
	if o.Backoff < 0 || o.MaxBackoff < o.Backoff {
		problems = append(problems, errors.New("Options.Backoff must be positive, and no longer than MaxBackoff"))
	}
	return errors.Join(append(problems, o.request("widgets.example.com").Validate())...)
}

func (o Options) request(crd string) migrator.Request {
	return migrator.Request{
		Resource:      schema.ParseGroupResource(crd).WithVersion(""),
		Pruning:       o.Pruning,
		Mutation:      o.Mutation,
		Backup:        o.Backup,
		ManagedFields: o.ManagedFields,
		MinAssurance:  o.MinAssurance,
		Subresource:   o.Subresource,
		Pace:          o.Pace,
	}
}
