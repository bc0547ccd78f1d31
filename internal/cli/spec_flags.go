package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// specFlags are the fields of a spec that say how to write, which a retry may change too.
type specFlags struct {
	maxQPS                               int32
	managedFields, mutation, subresource string
	deadline, ttl                        int32
	suspend                              bool
}

func (f *specFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Int32Var(&f.maxQPS, "max-qps", 0, "Limit requests a second: for the whole run here, and for each submitted migration.")
	addChoice(cmd, &f.managedFields, "managed-fields", "Which managedFields entries move to the storage version", "Auto", "Relabel", "Keep")
	addChoice(cmd, &f.mutation, "mutation", "Whether admission may change an object during the write", "Auto", "Allow", "Refuse")
	addChoice(cmd, &f.subresource, "subresource", "Write through a subresource, past webhooks that match only the main resource", "status")
	flags.Int32Var(&f.deadline, "active-deadline-seconds", 0, "Fail what has not finished in this time.")
	flags.Int32Var(&f.ttl, "ttl-seconds-after-finished", 0, "Delete a submitted migration this long after it has finished.")
	flags.BoolVar(&f.suspend, "suspend", false, "Submit the migration suspended.")
}

// applyTo sets the fields whose flags were given.
func (f *specFlags) applyTo(spec *svmv1.StorageVersionMigrationSpec, given func(flag string) bool) error {
	if f.maxQPS < 0 || f.deadline < 0 || f.ttl < 0 {
		return usageErrorf("--max-qps, --active-deadline-seconds and --ttl-seconds-after-finished cannot be negative")
	}
	for flag, set := range map[string]func(){
		"max-qps":                    func() { spec.MaxQPS = f.maxQPS },
		"managed-fields":             func() { spec.ManagedFields = svmv1.ManagedFieldsPolicy(f.managedFields) },
		"mutation":                   func() { spec.Mutation = svmv1.MutationPolicy(f.mutation) },
		"subresource":                func() { spec.Subresource = f.subresource },
		"active-deadline-seconds":    func() { spec.ActiveDeadlineSeconds = new(int64(f.deadline)) },
		"ttl-seconds-after-finished": func() { spec.TTLSecondsAfterFinished = &f.ttl },
	} {
		if given(flag) {
			set()
		}
	}
	if given("active-deadline-seconds") && f.deadline == 0 {
		spec.ActiveDeadlineSeconds = nil
	}
	spec.Suspend = f.suspend
	return nil
}

func validateNamespaces(namespaces []string) error {
	var problems []error
	for _, namespace := range namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			problems = append(problems, fmt.Errorf("%q is not the name of a namespace", namespace))
		}
	}
	return errors.Join(problems...)
}
