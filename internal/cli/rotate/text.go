package rotate

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

func names(keys []keyconfig.Key) string {
	var texts []string
	for _, key := range keys {
		texts = append(texts, key.String())
	}
	return strings.Join(texts, ", ")
}

func examples(names []string) string { return printer.Examples(names, len(names)) }

// byWriteKey groups the entries that change by the key that is to write them.
func byWriteKey(plan rotate.Plan) (groups printer.Grouped) {
	for _, c := range plan.Changes {
		groups.Add(c.To.String(), c.Resource)
	}
	return groups
}

func describe(plan rotate.Plan, stage rotate.Stage) string {
	switch stage {
	case rotate.Enable:
		return "Give every API server a file that encrypts nothing yet"
	case rotate.AddKey:
		return fmt.Sprintf("Add %s for reading, and deploy", cmp.Or(names(plan.NewKeys), strings.Join(byWriteKey(plan).Texts, ", ")))
	case rotate.WriteKey:
		return describeWrites(plan)
	case rotate.WaitForKeyID:
		return "Wait until every API server has seen a new KMS key ID"
	case rotate.Migrate:
		return "Migrate " + cmp.Or(examples(plan.Resources), "what the file covers")
	case rotate.Verify:
		return "Verify that everything is under its write key"
	case rotate.RemoveKey:
		if len(plan.OldKeys) == 0 {
			return "Remove what only reads, and deploy"
		}
		return fmt.Sprintf("Archive and remove %s, and deploy", names(plan.OldKeys))
	default:
		return "End the rotation, on a file that writes as the original did and reads everything"
	}
}

func describeWrites(plan rotate.Plan) string {
	groups := byWriteKey(plan)
	if len(groups.Texts) == 0 {
		return "Deploy a file that writes as before"
	}
	var parts []string
	for _, key := range groups.Texts {
		how := "with " + key
		if key == keyconfig.Identity {
			how = "in plain text"
		}
		parts = append(parts, examples(groups.Names[key])+" "+how)
	}
	return "Write " + strings.Join(parts, "; ") + ", and deploy"
}

func howToEnable(path string) string {
	return fmt.Sprintf(`Copy %[1]s to every control-plane machine, and restart each kube-apiserver in turn with:
    %[3]s=%[1]s
Under kubeadm, add that flag to /etc/kubernetes/manifests/kube-apiserver.yaml, with a mount of the folder:
    volumeMounts:
    - {name: encryption, mountPath: %[2]q, readOnly: true}
    volumes:
    - {name: encryption, hostPath: {path: %[2]q, type: Directory}}
Add both to apiServer.extraArgs and extraVolumes in the ConfigMap kube-system/kubeadm-config too, or kubeadm upgrade drops them.
`, safetext.Line(path), filepath.Dir(path), keyconfig.ServerFlag)
}

func (s stages) WriteText(p *printer.Page) {
	for i, one := range s {
		if one.Done {
			p.Linef("%d. %s (done)", i+1, one.Description)
		} else {
			p.Linef("%d. %s", i+1, one.Description)
		}
	}
}

func (o Output) WriteText(p *printer.Page) {
	switch {
	case o.Result == rotated:
		o.writeSuccess(p)
	case o.Result == aborted:
		o.writeAborted(p)
	case o.Result == refused:
		p.Linef("Nothing was changed.")
	case o.Result == planned:
		p.Linef("Dry run: nothing was changed. The stages are:")
	case o.Obstructed:
		p.Coloredf(printer.Yellow, "Unfinished: it cannot carry on until the cause of the error is removed.")
	default:
		p.Coloredf(printer.Yellow, "Unfinished: run the same command again to carry on.")
	}
	if o.Result == planned || o.Result == unfinished {
		o.Stages.WriteText(p)
	}
	printer.Migrations{Migrations: o.Migrations}.WriteAsPart(p)
	p.Blank()
	p.Warnings(o.Warnings...)
	if o.Result == rotated {
		o.writeNextSteps(p)
	}
}

// followedKMS reports whether the key changed in a KMS, and not in the file.
func (o Output) followedKMS() bool { return slices.Contains(o.plan.Stages, rotate.WaitForKeyID) }

func (o Output) writeSuccess(p *printer.Page) {
	groups := byWriteKey(o.plan)
	for _, key := range groups.Texts {
		if key == keyconfig.Identity {
			p.Coloredf(printer.Green, "Decrypted: %s are now stored in plain text.", examples(groups.Names[key]))
		} else {
			p.Coloredf(printer.Green, "Rotated: %s now encrypts %s.", key, examples(groups.Names[key]))
		}
	}
	switch {
	case o.followedKMS():
		changed := slices.DeleteFunc(slices.Clone(o.plan.Resources), func(name string) bool { return slices.Contains(o.Unrotated, name) })
		p.Coloredf(printer.Green, "Rotated: the new KMS key encrypts %s.", examples(changed))
	case len(groups.Texts) == 0:
		p.Coloredf(printer.Green, "Done: every API server has the file, and everything is under its write key. No write key has changed.")
	}
	if len(o.Unrotated) > 0 {
		p.Linef("Not rotated: %s, whose key changes in the KMS.", examples(o.Unrotated))
	}
}

func (o Output) writeNextSteps(p *printer.Page) {
	switch {
	case o.followedKMS():
		p.Blank()
		p.Linef("Backups made before now still need the old key. Do not delete it from the KMS while you keep them.")
	case o.Archive != "":
		p.Blank()
		p.Linef("Backups made before now still need %s. Keep this file for as long as you keep them:", names(o.plan.OldKeys))
		p.Command(o.Archive)
	}
	var werePlain []string
	for _, c := range o.plan.Changes {
		if c.From == keyconfig.Plaintext() {
			werePlain = append(werePlain, c.Resource)
		}
	}
	if len(werePlain) == 0 {
		return
	}
	p.Blank()
	p.Coloredf(printer.Yellow, "etcd still has %s in plain text, in earlier revisions and in free pages, and so would a new backup. To remove them, run:",
		examples(werePlain))
	revision := p.CommandLine(cmdline.Etcdctl, "endpoint", "status", "--write-out=fields") + ` | awk '/"Revision"/ {print $3; exit}'`
	p.Command(p.CommandLine(cmdline.Etcdctl, "compact", "--physical") + ` "$(` + revision + `)"`)
	p.Command(p.CommandLine(cmdline.Etcdctl, "defrag", "--cluster"))
	p.Linef("Then take a new backup, and keep %s with it. Older backups, and etcd's log files until it replaces them, keep the plain text.", o.plan.Path)
}

func (o Output) writeAborted(p *printer.Page) {
	if !o.Resumed {
		p.Linef("No rotation is unfinished, and nothing was changed.")
		return
	}
	p.Coloredf(printer.Green, "Aborted: the API servers write as they did before the rotation, and read everything that is stored.")
	if o.Archive != "" {
		p.Linef("Nothing was stored under %s, which is now only in %s.", names(o.plan.OldKeys), o.Archive)
	}
	if o.Original != "" {
		p.Linef("Some objects may be under the rotation's keys, so %s still has them. To go all the way back, run:", o.plan.Path)
		p.Command(p.CommandLine("rotate", "--encryption-config", o.plan.Path, "--to", o.Original))
	}
}
