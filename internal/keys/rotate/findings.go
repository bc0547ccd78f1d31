package rotate

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// What stops a rotation. No flag waives any of them: --forget-server changes which servers count.
const (
	kindUnreachable    verdict.Kind = "ServerUnreachable"
	kindServersHidden  verdict.Kind = "ServersHidden"
	kindServerMissing  verdict.Kind = "ServerMissing"
	kindNotReady       verdict.Kind = "ServerNotReady"
	kindNotLoaded      verdict.Kind = "FileNotLoaded"
	kindOtherFile      verdict.Kind = "OtherFile"
	kindFileNotShown   verdict.Kind = "FileNotShown"
	kindFileExposed    verdict.Kind = "FileExposed"
	kindOutOfReach     verdict.Kind = "OutOfReach"
	kindMigrationFails verdict.Kind = "MigrationFails"
	kindNoBackupDir    verdict.Kind = "NoBackupDir"
	kindForbidden      verdict.Kind = "Forbidden"
	kindStageUndone    verdict.Kind = "StageUndone"
)

const (
	shownNames = 5
	giveEtcd   = "Give --etcd-servers, with kube-apiserver's other flags for etcd"
)

// pass is the gate of every step that changes a file, a server or an object.
func pass(step string, findings ...verdict.Finding) error {
	return verdict.Gate{}.Pass(step, findings...)
}

func list(names []string) string { return safetext.List(names, len(names), shownNames) }

func hasKind(findings []verdict.Finding, kind verdict.Kind) bool {
	return slices.ContainsFunc(findings, func(finding verdict.Finding) bool { return finding.Kind == kind })
}

func fileNotLoaded(behind []server, servers int) verdict.Finding {
	var names, toRestart []string
	for _, server := range behind {
		names = append(names, server.name)
		if !server.reloads {
			toRestart = append(toRestart, server.name)
		}
	}
	action := "Copy the file there: it is reloaded within a minute"
	if len(toRestart) > 0 {
		action = fmt.Sprintf("Copy the file there, and restart kube-apiserver on %s, where it does not reload by itself", list(toRestart))
	}
	return verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    kindNotLoaded,
		Message: fmt.Sprintf("the new file is loaded by %d of %d API servers, and not yet by %s", servers-len(behind), servers, list(names)),
		Remedy:  verdict.Remedy{Action: action},
	}
}

func notReady(server apiservers.NotReady) verdict.Finding {
	message := server.Name + " is not ready"
	if len(server.Checks) > 0 {
		message += ": it fails " + list(server.Checks)
	}
	return verdict.Finding{Verdict: verdict.Unknown, Kind: kindNotReady, Message: message}
}

func serverMissing(name string) verdict.Finding {
	return verdict.Finding{
		Verdict: verdict.Blocked,
		Kind:    kindServerMissing,
		Message: fmt.Sprintf("the API server %s is not running, and would come back with keys that no longer read the cluster", name),
		Remedy: verdict.Remedy{
			Action:   "Start it, unless it is gone for good",
			Override: verdict.Override("--forget-server=" + name),
		},
	}
}

// exposure refuses a file that would show a new secret to every user of the machine. The group may be kube-apiserver's.
func exposure(path string, mode fs.FileMode) []verdict.Finding {
	if !openToOthers(mode) {
		return nil
	}
	return []verdict.Finding{{
		Verdict: verdict.Unsafe,
		Kind:    kindFileExposed,
		Message: fmt.Sprintf("%s has mode %04o, which leaves the new key open to every user of this machine", path, mode.Perm()),
		Remedy:  verdict.Remedy{Action: "Set its mode to 0600 with chmod 600, or to 0640 if kube-apiserver reads it through its group"},
	}}
}
