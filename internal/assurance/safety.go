package assurance

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Report says whether anything still needs an old key or version. Fine has to meet every requirement listed here.
func (in Inventory) Report() Report {
	report := Report{FromEtcd: in.FromEtcd, Coverage: in.coverage()}
	if in.EtcdErr != nil {
		report.Judgement = judge(false, unknownf("%v", in.EtcdErr))
		report.Keys = in.keys(false)
		return report
	}
	worst := verdict.Fine
	for _, resource := range in.Resources {
		judged := in.judgeResource(resource)
		worst = verdict.Worse(worst, judged.Verdict)
		if !in.LeftOut(resource.Subject) || judged.Verdict != verdict.Fine {
			report.Resources = append(report.Resources, judged)
		}
	}
	allFine := len(in.Resources) > 0 && worst == verdict.Fine
	objections := slices.Concat(
		in.everyServerWasSeenThroughout(),
		in.everyServerCanEncrypt(),
		everyGroupWasDiscovered(in.Undiscovered),
		in.nothingIsOutOfSight(),
		in.etcdStayed(),
		in.nothingElseIsStale(),
		in.everyEntryMeansSomething(),
		in.somethingWasCounted(),
	)
	// A key that one rule still writes with must stay, but does not keep the others from going.
	report.Keys = in.keys(allFine && len(objections) == 0)
	objections = append(objections, in.everyRuleWasRotated()...)
	report.Judgement = judge(allFine, objections)
	report.Verdict = verdict.Worse(report.Verdict, worst)
	if ofResources := findingsOf(report.Resources); len(ofResources) > 0 {
		report.Findings = append(ofResources, objections...)
	}
	report.APIServers = len(in.After.Servers)
	report.Warnings = in.warnings()
	for _, group := range in.staleElsewhere() {
		report.StalePaths = append(report.StalePaths, group.Keys...)
	}
	return report
}

func (in Inventory) judgeResource(c Counted) ResourceReport {
	objections := slices.Concat(
		in.serversStoreOneVersion(c),
		in.everyObjectIsCurrent(c),
		noManagerNamesAnotherVersion(c),
		in.nameFitsOneKey(c),
		everyServerReadsIt(c),
		in.everyServerWritesTheKey(c),
	)
	return ResourceReport{
		Judgement: judge(c.Err == nil, objections),
		Resource:  c.Resource.String(),
		Count:     c.Count,
		Stored:    storedForms(c.Count, c.Target()),
	}
}

func (in Inventory) serversStoreOneVersion(c Counted) []verdict.Finding {
	if differ := c.versionsDiffer(); differ != "" && in.FromEtcd && !in.LeftOut(c.Subject) {
		return unsafef("%s", differ)
	}
	return nil
}

func (in Inventory) everyObjectIsCurrent(c Counted) (found []verdict.Finding) {
	count := c.Count
	if c.Err != nil {
		found = unknownf("%v", c.Err)
	}
	if count.Stale > 0 {
		found = append(found, unsafef("%d of %d objects are stale", count.Stale, count.Objects)...)
		if in.LeftOut(c.Subject) {
			found = append(found, unsafef("they are encrypted, and the file has no rule for them")...)
		}
	}
	for _, stored := range storedForms(count, c.Target()) {
		if stored.Proof == etcd.WrongSecret {
			found = append(found, unsafef("the file's secret for %s does not decrypt %s stored under that name",
				stored.Key, safetext.Counted(stored.Objects, "object"))...)
		}
	}
	if count.Undecided > 0 {
		found = append(found, unknownf("the key or version of %d of %d objects could not be told: %s", count.Undecided, count.Objects, count.Doubt)...)
	}
	if count.VersionUnseen > 0 && !c.Expect.HasKey() {
		found = append(found, unknownf("the stored version of %s cannot be seen: "+
			"the resource is encrypted, or its storage version is not served", safetext.Counted(count.VersionUnseen, "object"))...)
	}
	return found
}

// noManagerNamesAnotherVersion cannot know which version is to go, so it lets none but the storage version be needed.
func noManagerNamesAnotherVersion(c Counted) []verdict.Finding {
	var names []string
	for _, manager := range c.Managers {
		kind := schema.GroupVersionKind{Group: c.store().Group, Version: manager.Version, Kind: c.Resource.Kind}
		if etcd.VersionHash(kind) != c.Target().VersionHash {
			names = append(names, manager.Name+" ("+manager.Version+")")
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return unsafef("managedFields name a version that is not the storage version: %s. "+
		"Once the CRD drops it, server-side apply fails on those objects. "+
		"kubectl svm check -f judges a release, and says how to move them", list(names))
}

func (in Inventory) nameFitsOneKey(c Counted) []verdict.Finding {
	const remedy = "Rotate to a key with a new name"
	key, providers := c.key()
	secondSecret := func(s apiservers.Server) bool { return s.FailedReads(key.Name) > in.earlier(s).FailedReads(key.Name) }
	switch {
	case !key.Local():
		return nil
	case len(providers) > 1:
		return unknownf("objects are stored under keys named %s of %s: say which is the new one with --provider",
			key.Name, strings.Join(providers, " and "))
	case key.Provider == "" && c.Count.Objects > c.Count.Stale+c.Count.Undecided:
		return unknownf("the provider of %s could not be told: name it with --provider", key.Name)
	case in.File != nil && in.File.WriteKeyIsAmbiguous(c.store()):
		return unknownf("the file gives the name %s to two keys, so it cannot be said which of them can go. %s", key, remedy)
	case slices.ContainsFunc(in.After.Servers, secondSecret):
		return unknownf("an API server's first secret for %s failed to decrypt a value under that name, so the name stands for two keys. %s",
			key, remedy)
	}
	return nil
}

func everyServerReadsIt(c Counted) []verdict.Finding {
	switch {
	case c.Reads.ReadByOthers:
		return unsafef("%s. Another server can, so their keys differ", c.Reads.Failure)
	case c.Reads.Failure != "":
		return unknownf("%s", c.Reads.Failure)
	}
	return nil
}

func (in Inventory) everyServerWasSeenThroughout() []verdict.Finding {
	before := FingerprintOf(in.Before)
	moved := before.MovedTo(FingerprintOf(in.After))
	switch {
	case in.After.Gap != "":
		return unknownf("the API servers could not be checked: %s", in.After.Gap)
	case moved != "":
		return unknownf("during the count, %s", moved)
	case in.Before.NoMetrics || before.processesChanged(in.After):
		return unknownf("during the count, an API server started or stopped")
	}
	return nil
}

// everyServerCanEncrypt leaves out the doubt about an older server, which the count and the write keys settle.
func (in Inventory) everyServerCanEncrypt() []verdict.Finding {
	for _, subject := range in.Subjects {
		findings := slices.DeleteFunc(subject.CannotWriteExpectedKey(in.After), func(finding verdict.Finding) bool {
			return finding.Verdict == verdict.Unknown
		})
		if len(findings) > 0 {
			return findings
		}
	}
	return nil
}

func everyGroupWasDiscovered(failures []string) []verdict.Finding {
	if len(failures) > 0 {
		return unknownf("not every resource is known: %s", list(failures))
	}
	return nil
}

func (in Inventory) nothingIsOutOfSight() []verdict.Finding {
	switch {
	case in.ElsewhereErr != nil:
		return unknownf("the rest of etcd could not be searched: %v", in.ElsewhereErr)
	case !in.FromEtcd && len(in.Unreachable) > 0:
		return unknownf("only --etcd-servers can check %s", strings.Join(in.Unreachable, "; "))
	}
	return nil
}

// etcdStayed objects if etcd may have been restored during the count: the lists that were checked before may then lack objects.
func (in Inventory) etcdStayed() []verdict.Finding {
	if in.After.LostEtcdSince(in.Before) {
		return unknownf("during the count, an API server lost its connection to etcd")
	}
	return nil
}

func (in Inventory) nothingElseIsStale() (found []verdict.Finding) {
	for _, group := range in.staleElsewhere() {
		key := group.Form.Key
		switch {
		case group.Form.Proof == etcd.WrongSecret:
			found = append(found, unsafef("the file's secret for %s does not decrypt %s of %s in etcd",
				key, safetext.Counted(len(group.Keys), "value"), group.Resource)...)
		case key == keyconfig.Plaintext():
			found = append(found, unsafef("etcd has %s of %s in plain text, which their rule has no identity provider to read",
				safetext.Counted(len(group.Keys), "value"), group.Resource)...)
		default:
			found = append(found, unsafef("other values in etcd are under %s: %d, such as %s", key, len(group.Keys), group.Keys[0])...)
		}
	}
	return found
}

// staleElsewhere judges each value by the rule of its own resource.
func (in Inventory) staleElsewhere() []etcd.Group {
	return slices.DeleteFunc(slices.Clone(in.Elsewhere), func(group etcd.Group) bool {
		switch {
		case !in.WholeFile, group.Form.Proof == etcd.Unrecognised: // What is not an object needs no key.
			return true
		case group.Form.Key == keyconfig.Plaintext():
			return slices.Contains(in.File.Keys(group.Resource), keyconfig.Plaintext())
		}
		want, _ := in.File.WriteKey(group.Resource)
		sure := group.Form.Proof == etcd.Decrypted || group.Form.Proof == etcd.ByName
		return sure && group.Form.Key.Is(withCurrentID(want, in.After)) && !in.File.WriteKeyIsAmbiguous(group.Resource)
	})
}

func (in Inventory) everyEntryMeansSomething() (found []verdict.Finding) {
	for _, unserved := range in.Unserved {
		if unserved.Nearest != "" && !in.storedElsewhere(unserved.Entry) {
			found = append(found, unknownf("the file names %s, which the API does not serve. Did you mean %s?",
				keyconfig.EntryName(unserved.Entry), unserved.Nearest)...)
		}
	}
	return found
}

func (in Inventory) storedElsewhere(entry schema.GroupResource) bool {
	return slices.ContainsFunc(in.Elsewhere, func(g etcd.Group) bool {
		return g.Resource == entry || entry.Resource == "*" && g.Resource.Group == entry.Group
	})
}

func (in Inventory) somethingWasCounted() []verdict.Finding {
	counted := func(c Counted) bool { return !in.LeftOut(c.Subject) && (c.Count.Objects > 0 || c.Err != nil) }
	if in.AboutKeys() && !slices.ContainsFunc(in.Resources, counted) {
		return []verdict.Finding{{
			Verdict: verdict.Unknown,
			Kind:    KindNothingCounted,
			Message: "no object was found, so nothing shows which key is in use",
		}}
	}
	return nil
}

func (in Inventory) everyRuleWasRotated() (found []verdict.Finding) {
	if !in.WholeFile || in.KeysMayStay {
		return nil
	}
	for _, use := range keyUses(in.File) {
		if use.Key != keyconfig.Plaintext() && len(use.writes) > 0 && len(use.onlyReads) > 0 {
			found = append(found, unsafef("%s only reads %s, but still writes %s. "+
				"Put the new key first in every rule, or take this one out of the rules that no longer need it",
				use.Key, list(use.onlyReads), list(use.writes))...)
		}
	}
	return found
}

func list(names []string) string { return safetext.List(names, len(names), 8) }
