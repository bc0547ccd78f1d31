package command

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
)

// Audit returns the record that goes with a verdict, or nil if the output is for people. clients may be nil.
func (e Env) Audit(cmd *cobra.Command, clients *cluster.Clients, coverage func() assurance.Coverage) *printer.Audit {
	if !cmd.Flags().Changed("output") {
		return nil
	}
	covered := coverage()
	record := provenance.Gather(cmd.Context(), clients, e.Clock, covered.Servers)
	record.Counted = covered.Counted
	record.NotSeen = slices.Concat(record.NotSeen, covered.NotSeen)
	return printer.NewAudit(record)
}
