package assurance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	giveCiphertext = "Give --etcd-servers or --snapshot, to try the file on what is stored"
	giveCurrent    = "Give the very file that the API servers have loaded as --current"
	reachAServer   = "Give a kubeconfig that reaches the API servers, or check a --snapshot"
	giveOverrides  = "Give --etcd-servers with kube-apiserver's --etcd-servers-overrides, and a kubeconfig"
	giveKMS        = "Give --use-kms, on a machine where the plugins run"
)

// fileJudge collects objections, and their remedies.
type fileJudge struct {
	FileChange
	report     FileReport
	objections []verdict.Finding
}

func (j *fileJudge) object(found []verdict.Finding, advice ...string) {
	for _, finding := range found {
		if len(advice) > 0 {
			finding.Remedy.Action = advice[0]
		}
		j.objections = append(j.objections, finding)
	}
	for _, text := range advice {
		if text != "" && !slices.Contains(j.report.Advice, text) {
			j.report.Advice = append(j.report.Advice, text)
		}
	}
}

func (j *fileJudge) warnf(format string, args ...any) {
	j.report.Warnings = append(j.report.Warnings, fmt.Sprintf(format, args...))
}

// Report says whether Next is safe to deploy. Fine has to meet every requirement listed here.
func (c FileChange) Report() FileReport {
	j := &fileJudge{FileChange: c, report: FileReport{
		Ciphertext:   c.Stored != nil,
		Secrets:      c.secretsKnown() && c.Running().Hash != "",
		Counters:     len(c.Counts) > 0,
		Changes:      c.writeChanges(),
		CurrentShown: c.shownByHash(),
		APIServers:   c.apiServers(),
		OtherFile:    c.serversWithOtherFile(),
		Coverage:     c.coverage(),
		SnapshotOnly: c.SnapshotOnly,
		Restore:      c.Restore,
	}}
	j.serversLoadAFile()
	j.object(everyGroupWasDiscovered(c.Undiscovered))
	j.everyResourceIsInThisEtcd()
	j.everyEntryMeansSomething()
	j.readsWhatIsStored()
	j.readsWhatWasCounted()
	j.nothingIsOutOfSight()
	j.everyServerWasSeen()
	j.readsWhatServersWrite()
	j.readsWhatServersHaveWritten()
	j.serversReadWhatItWrites()
	j.newPluginsAnswer()
	j.needsNoFeatureGate()
	j.secretsWereTriedOrCompared()
	j.report.Judgement = judge(len(c.sets()) > 0 || c.secretsKnown(), j.objections)
	return j.report
}

// serversLoadAFile objects where the servers are taken to have a file. Where none has, a first file is judged as such.
func (j *fileJudge) serversLoadAFile() {
	missing := MissingEncryptionFlag(j.State)
	if len(missing) == 0 {
		return
	}
	if j.Current == nil && len(missing) == len(j.State.Servers) {
		j.warnf("No API server shows an EncryptionConfiguration. This one takes effect only with %s.", keyconfig.ServerFlag)
		return
	}
	j.object(missing, addEncryptionFlag)
}

// alwaysStored has the resources that no cluster in use is without.
var alwaysStored = []schema.GroupResource{{Resource: "secrets"}, {Resource: "configmaps"}}

// everyResourceIsInThisEtcd keeps a resource that is stored in a second etcd from passing for an empty one.
func (j *fileJudge) everyResourceIsInThisEtcd() {
	for _, unlocated := range j.Unlocated {
		if !unlocated.Unreadable || !j.holds(unlocated.Resource) {
			j.object(unknownf("%s: %s", unlocated.Resource, unlocated.Cause))
		}
	}
	if j.Stored == nil || j.Located {
		return
	}
	for _, resource := range alwaysStored {
		covered := j.Next.Covers(resource) || j.Running() != nil && j.Running().Covers(resource)
		keepsEveryKey := j.secretsKnown() && len(j.Lost(resource)) == 0
		if covered && !keepsEveryKey && !j.holds(resource) {
			j.object(unknownf("no %s were found, so the file was not tried on them: they may be in another etcd", resource), giveOverrides)
		}
	}
}

func (j *fileJudge) everyEntryMeansSomething() {
	for _, unserved := range j.Unserved {
		name := keyconfig.EntryName(unserved.Entry)
		old := j.Running() != nil && slices.Contains(j.Running().Entries, unserved.Entry)
		switch {
		case !slices.Contains(j.Next.Entries, unserved.Entry):
		case unserved.Nearest == "":
			j.warnf("The file names %s, which the cluster does not have.", name)
		case old:
			j.warnf("The file names %s, which the cluster does not have. Did you mean %s?", name, unserved.Nearest)
		default:
			j.object(unknownf("the file names %s, which the cluster does not have. Did you mean %s?", name, unserved.Nearest))
		}
	}
}

func (j *fileJudge) readsWhatIsStored() {
	for _, set := range j.sets() {
		problem := judgeValues(set, j.Next)
		switch set.State {
		case etcd.Readable, etcd.Abandoned:
		case etcd.Damaged, etcd.RemovedVersion, etcd.VersionNotInCRD:
			j.warnf("%s. No key is to blame: see kubectl svm inspect.", problem.Finding.Message)
		case etcd.NotTried:
			serversHaveKey := j.secretsKnown() && slices.ContainsFunc(j.Running().Keys(set.Resource), set.Key.Is)
			if !serversHaveKey || j.lossOf(set.Resource, set.Key) != "" {
				j.object(unknownf("%s: %s under %s, which could not be tried", set.Name(), safetext.Counted(set.Objects, "value"), set.Key), giveKMS)
			}
		default:
			j.object(unsafef("%s", problem.Finding.Message), problem.Finding.Remedy.Action)
			j.report.Problems = append(j.report.Problems, problem)
		}
	}
}

func (j *fileJudge) readsWhatWasCounted() {
	for _, count := range j.Counts {
		lost := j.Lost(count.Resource)
		switch {
		case count.Stale > 0:
			j.objectToStale(count, lost)
		case count.Unreadable != "":
			j.object(unknownf("%s: %s", count.Resource, count.Unreadable), giveCiphertext)
		case count.Doubt != "" && len(lost) > 0: // Without a loss, the comparison covers whatever the servers read.
			j.object(unknownf("%s may be stored under %s: %s", count.Resource, lost[0].Key, count.Doubt), giveCiphertext)
		}
	}
}

// nothingIsOutOfSight matters only to a file that drops a key: otherwise it reads whatever the servers do.
func (j *fileJudge) nothingIsOutOfSight() {
	losesKey := slices.ContainsFunc(j.Next.JointEntries(j.Running()), func(entry schema.GroupResource) bool {
		return len(j.Lost(entry)) > 0
	})
	if j.Stored != nil || !losesKey {
		return
	}
	if len(j.Unreachable) > 0 {
		j.object(unknownf("the file drops a key, and the API does not reach %s", list(j.Unreachable)), giveCiphertext)
	}
}

// everyServerWasSeen holds even with a current file: a server that was not reached may have another.
func (j *fileJudge) everyServerWasSeen() {
	if j.State.Gap == "" {
		return
	}
	advice := reachAServer
	if len(j.State.Servers) > 0 {
		advice = j.State.GapRemedy()
	}
	j.object(unknownf("the API servers could not be checked: %s", j.State.Gap), advice)
}

func (j *fileJudge) objectToStale(count KeyCount, lost []keyconfig.LostKey) {
	key := keyconfig.Key{Name: "a key of theirs"}
	forms := slices.SortedFunc(maps.Keys(count.Forms), func(a, b etcd.Form) int { return keyconfig.Compare(a.Key, b.Key) })
	if len(forms) > 0 {
		key = withoutID(forms[0].Key)
	} else if len(lost) > 0 {
		key = lost[0].Key
	}
	loss := keyconfig.NoKey
	if !j.Next.Covers(count.Resource) {
		loss = keyconfig.NoRule
	}
	loss = cmp.Or(j.lossOf(count.Resource, key), loss)
	reason := fmt.Sprintf("%s: %d of %s stored under %s, and the file %s",
		count.Resource, count.Stale, safetext.Counted(count.Objects, "object"), key, loss)
	mayBeTheKeptSecret := loss == keyconfig.OtherSecret && j.Running().HasTwoSecrets(count.Resource, key)
	if loss == keyconfig.OtherPlugin || mayBeTheKeptSecret {
		j.object(unknownf("%s", reason), giveCiphertext)
	} else {
		j.object(unsafef("%s", reason), remedy(key, loss))
	}
}

func remedy(key keyconfig.Key, loss keyconfig.Loss) string {
	switch loss {
	case keyconfig.NoRule:
		return decryptFirst
	case keyconfig.NoKey:
		return keepKey(key)
	case keyconfig.OtherPlugin:
		return giveKMS
	default:
		return putSecretBack
	}
}

// newPluginsAnswer is needed because a server does not become ready without every plugin of its file.
func (j *fileJudge) newPluginsAnswer() {
	isNew := j.Next.NewPlugins(j.Running())
	for _, name := range slices.Sorted(maps.Keys(j.Plugins)) {
		if err := j.Plugins[name]; err != nil && slices.Contains(isNew, name) {
			j.object(unsafef("%v", err), "Start the plugin on every API server's machine, and check there")
		} else if err != nil {
			j.warnf("%v.", err)
		}
	}
	for _, name := range isNew {
		if _, called := j.Plugins[name]; !called {
			j.object(unknownf("the KMS plugin %s was not tried, and an API server needs it to become ready", name), giveKMS)
		}
	}
}

// needsNoFeatureGate objects to a first KMS v1 provider.
func (j *fileJudge) needsNoFeatureGate() {
	v1 := j.Next.KMSv1()
	inUse := j.Running() != nil && len(j.Running().KMSv1()) > 0 ||
		slices.ContainsFunc(j.sets(), func(set etcd.ValueSet) bool { return set.Key.Provider == keyconfig.KMS && set.KeyID == "" })
	if len(v1) > 0 && !inUse {
		j.object(unknownf("%s is a KMS v1 provider, which an API server loads only with --feature-gates=KMSv1=true", v1[0]),
			"Use apiVersion: v2")
	}
}

func (j *fileJudge) secretsWereTriedOrCompared() {
	why := j.whySecretsUnknown()
	switch {
	case why == "":
	case j.Stored == nil && j.MustTryCurrent():
		j.object(unknownf("%s", why), giveCiphertext)
	case j.Stored == nil:
		j.object(unknownf("only the names of keys could be compared: %s", why), giveCurrent, giveCiphertext)
	case j.MustTryCurrent():
		// Next may well read all that is stored. But whoever deploys it takes Current for a copy of what it replaces.
		j.object(unknownf("the current file is not shown to be the API servers': %s", why),
			giveCurrent+", or leave that flag out", giveKMSIfNotTried(j.StoredByCurrent))
	case j.Restore: // A restore discards what was written since the backup.
	case j.SnapshotOnly:
		j.warnf("The snapshot does not show what was written since. For a running cluster, check with --current or --etcd-servers.")
	default:
		j.warnf("The keys that the API servers write are known only from what is stored: %s.", why)
	}
}

func giveKMSIfNotTried(summary *etcd.Summary) string {
	if summary != nil && hasState(summary.Sets, etcd.NotTried) {
		return giveKMS
	}
	return ""
}
