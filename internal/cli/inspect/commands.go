package inspect

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
)

// valueCommand is what to run for one stored value.
type valueCommand struct {
	Path    string `json:"path"`
	Command string `json:"command"`
}

// addCommands spells out the steps of a recovery, none of which inspect takes itself.
func (o *options) addCommands(cmd *cobra.Command, out *Output, result verify.Inspection) {
	line := command.CommandLine(cmd)
	needsWriting := result.MergeHelps || len(result.Elsewhere)+len(result.RewriteFirst) > 0 && len(o.Files) > 1
	if o.MergedPath == "" && needsWriting {
		out.NextCommand = line(append(cmdline.Repeat(cmd), "--write-merged", "merged.yaml")...)
	}
	if out.NextCommand == "" && !out.ofSnapshot { // A rewrite is of use only once the servers run the file that was judged.
		for _, object := range result.RewriteFirst {
			args := []string{cmdline.Kubectl, "patch", object.Resource.String(), object.Name.Name, "--type=merge", "--patch={}"}
			if object.Name.Namespace != "" {
				args = append(args, "--namespace", object.Name.Namespace)
			}
			out.Rewrites = append(out.Rewrites, valueCommand{Path: object.Key, Command: line(args...)})
		}
	}
	if len(out.Rewrites) > 0 {
		judged := o.paths[0]
		if o.MergedPath != "" {
			judged = o.MergedPath
		}
		args := []string{"inspect", "--encryption-config", judged, "--write-merged", "swapped.yaml"}
		if o.UseKMS {
			args = append(args, "--use-kms")
		}
		out.NextCommand = line(args...)
	}
	for _, deletion := range result.Deletions {
		args := []string{cmdline.Kubectl, "delete", "--raw", deletion.URL + "?ignoreStoreReadErrorWithClusterBreakingPotential=true"}
		if deletion.URL == "" {
			args = []string{cmdline.Etcdctl, "del", deletion.Key, "--endpoints=" + strings.Join(o.etcd.ServersOf(deletion.Path), ",")}
		}
		out.Deletions = append(out.Deletions, valueCommand{Path: deletion.Key, Command: line(args...)})
	}
	out.deletesThroughAPI = slices.ContainsFunc(result.Deletions, func(d verify.Deletion) bool { return d.URL != "" })
}
