package command

import (
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/provenance"
)

// Audit returns the record that goes with a verdict, or nil if the output is for people. config may be nil.
func (e Env) Audit(cmd *cobra.Command, config *rest.Config, coverage func() assurance.Coverage) *printer.Audit {
	if !cmd.Flags().Changed("output") {
		return nil
	}
	covered := coverage()
	record := provenance.Gather(cmd.Context(), config, e.Clock, covered.Servers)
	record.Counted, record.NotSeen = covered.Counted, slices.Concat(record.NotSeen, covered.NotSeen)
	return printer.NewAudit(record)
}
