// Package upgrade is kubectl svm upgrade.
package upgrade

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
)

type options struct {
	files  command.CRDFiles
	change command.CRDChangeFlags

	allowUnsafe, callWebhook, prepare bool
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "upgrade (-f PATH | -k DIR)",
		Short: "Take the cluster from its CRDs to these, with their objects, ownerReferences and Helm records",
		Long: `Carry out the plan that check -f prints. Whatever is changed is saved first, and nothing
is deleted. After any interruption, the same command carries on.`,
		Example: `  kubectl svm upgrade -f crds/ --dry-run
  kubectl svm upgrade -k config/default --prepare
  helm template shop ./chart -n shop --include-crds | kubectl svm upgrade -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o.files.AddFlags(cmd.Flags(), "The release")
	cmd.Flags().BoolVar(&o.prepare, "prepare", false,
		"Take every step but the removal of a version, which is left to whoever installs the release. Old clients go on working.")
	cmd.Flags().BoolVar(&o.allowUnsafe, "allow-unsafe", false,
		"Go on although clients, admission rules or the release's own manifests use a version that it removes, "+
			"not all of its users could be seen, or Helm would delete a CRD.")
	cmd.Flags().BoolVar(&o.callWebhook, "call-webhook", false,
		"With --dry-run, send the objects to the conversion webhooks that the files bring. A real run always does.")
	o.change.AddFlags(env, cmd)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	if !o.files.Given() {
		return errors.New("name the release with -f PATH or -k DIR")
	}
	if err := o.change.Complete(cmd); err != nil {
		return err
	}
	return o.files.Read(cmd, args...)
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	done := "Upgraded"
	if o.prepare {
		done = "Prepared"
	}
	return o.change.Run(cmd, done, func(ctx context.Context, options apply.Options) (apply.Result, error) {
		options.AllowUnsafe = o.allowUnsafe
		return apply.Upgrade(ctx, clients, apply.UpgradeOptions{
			Options:     options,
			Release:     o.files.Found,
			CallWebhook: o.callWebhook,
			Prepare:     o.prepare,
		})
	})
}
