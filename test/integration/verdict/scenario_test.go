package verdict_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// slip is a mistake that an operator makes in a rotation.
type slip string

const (
	none             slip = "none"
	noMigration      slip = "no migration"
	secretsOnly      slip = "only Secrets are migrated"
	oneValueRestored slip = "one old value is put back in etcd"
	forgottenRule    slip = "one rule still writes the old key"
	notLoaded        slip = "the new file is not loaded"
	rolledBack       slip = "the old key writes again"
	laggingServer    slip = "one server keeps the old file"
	readingServer    slip = "one server only reads the new key"
	differentSecrets slip = "the servers have different secrets"
	reusedName       slip = "the new key has the old one's name"
	otherProvider    slip = "the old name under another provider"
	nestedName       slip = "one name is the other, a colon and more"
	shorterCopy      slip = "the operator's copy lacks a resource"
	misspeltCopy     slip = "the operator's copy has a misspelt resource"
	regeneratedCopy  slip = "the operator's copy has another secret"
	hiddenByRestore  slip = "a restore under the running servers brings an old value back"
	rewritingWebhook slip = "a webhook replaces the data of each Secret that is written"
)

var slips = []slip{
	noMigration, secretsOnly, oneValueRestored, forgottenRule, notLoaded, rolledBack, laggingServer, readingServer,
	differentSecrets, reusedName, otherProvider, nestedName, shorterCopy, misspeltCopy, regeneratedCopy, hiddenByRestore, rewritingWebhook,
}

// plainSeeds is how many seeds, from 1, have each slip once and then two ordinary rotations, the second of
// them to KMS. In those, nothing makes up for the slip or takes a minute. Later seeds leave all that to chance.
var plainSeeds = uint64(len(slips)) + 2

// webhook is what a mutating webhook does to each Secret that is updated.
type webhook string

const (
	noWebhook      webhook = ""
	changesNothing webhook = "changes nothing"
	addsLabel      webhook = "adds a label"
	replacesData   webhook = "replaces the data"
)

// scenario is all that a seed decides.
type scenario struct {
	slip    slip
	servers int
	// before is the file at the start, and rotated has the new key first. The operator works from copy.
	before, rotated, copy file
	oldKeys               []key
	newKey                key

	webhook webhook

	hotReload, restartAfterwards, alsoByHand bool
	// skipsMigration is for the slips in which the old key's name can pass for the new one.
	skipsMigration bool
	// mustHarm means that dropping the old key has to lose data, or else the seed tests nothing.
	mustHarm bool
	// The question is about a whole file or else Secrets alone.
	wholeFile, blanked, nameProvider, etcd bool
}

func (s scenario) String() string {
	var rules []string
	for _, r := range s.rotated {
		rules = append(rules, fmt.Sprint(r.resources, r.keys))
	}
	return fmt.Sprintf("slip: %s; servers: %d, hot reload: %t, restart: %t, by hand: %t, migrated: %t, webhook: %q; whole file: %t, blanked: %t, etcd: %t; %s",
		s.slip, s.servers, s.hotReload, s.restartAfterwards, s.alsoByHand, !s.skipsMigration, s.webhook, s.wholeFile, s.blanked, s.etcd, strings.Join(rules, "; "))
}

// ordinary is a correct rotation of which the plugin can see everything. Only etcd shows all that a wildcard covers.
func (s scenario) ordinary() bool {
	return s.slip == none && (!s.wholeFile || !s.rotated.covers("*.", "*.*") || s.etcd)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// newScenario calls startKMS if it needs a plugin, for its endpoint.
func newScenario(seed uint64, startKMS func() string) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := scenario{
		slip: none, servers: pick(random, 1, 1, 1, 2), hotReload: oneIn(5), restartAfterwards: oneIn(6), alsoByHand: oneIn(2),
		wholeFile: !oneIn(4), blanked: oneIn(5), nameProvider: oneIn(2), etcd: oneIn(2),
		webhook: pick(random, noWebhook, noWebhook, changesNothing, addsLabel),
	}
	plain, toKMS := seed <= plainSeeds, oneIn(6)
	switch {
	case plain:
		s.slip = append(slices.Clone(slips), none, none)[(seed+plainSeeds-1)%plainSeeds]
		s.servers, s.wholeFile = 1, true
		s.hotReload, s.restartAfterwards, s.alsoByHand = false, false, false
		s.mustHarm = s.slip != none
		toKMS = seed == plainSeeds
		if s.slip == none {
			s.webhook = addsLabel
		}
	case seed%3 != 1:
		s.slip = slips[(seed-(seed+1)/3)%uint64(len(slips))]
	}
	switch s.slip {
	case laggingServer, readingServer, differentSecrets:
		s.servers, s.restartAfterwards = 2, false
	case notLoaded:
		s.restartAfterwards = false
	case secretsOnly, forgottenRule, shorterCopy, misspeltCopy, regeneratedCopy:
		s.wholeFile = true
	case noMigration:
		s.skipsMigration = true
	case reusedName, otherProvider, nestedName:
		s.skipsMigration = plain || oneIn(2)
	case hiddenByRestore:
		s.etcd = s.etcd && !plain // It is the API's lists that a restore leaves wrong.
	case rewritingWebhook:
		s.webhook, s.alsoByHand = replacesData, false
	}
	s.chooseKeys(random)
	// A KMS provider's name can be in only one rule, so this leaves out whatever splits a rule.
	fitsKMS := []slip{none, noMigration, secretsOnly, oneValueRestored, notLoaded, rolledBack, hiddenByRestore, rewritingWebhook}
	if toKMS && s.wholeFile && slices.Contains(fitsKMS, s.slip) {
		s.newKey = key{kms, "vault", startKMS()}
	}
	s.chooseRules(random)
	s.copy = s.rotated
	switch s.slip {
	case forgottenRule:
		s.rotated = s.rotated.withOwnRule("configmaps").editKeys("configmaps", secondFirst)
		s.copy = s.rotated
	case shorterCopy:
		s.copy = s.rotated.withoutResource("configmaps")
	case misspeltCopy:
		s.copy = s.rotated.withOwnRule("configmaps")
		s.copy[0].resources = []string{"configmap"}
	case regeneratedCopy:
		s.copy = s.rotated.editKeys("", otherSecret)
	}
	return s
}

func (s *scenario) chooseKeys(random *rand.Rand) {
	providers := []string{"aescbc", "aesgcm", "secretbox"}
	names := pick(random,
		[2]string{"k1", "k2"}, [2]string{"key1", "key10"}, [2]string{"key10", "key1"},
		[2]string{"aescbckey", "aescbckey-2026-03-14T08:30:00Z"}, [2]string{"key-2026-03-14T08:30:00Z", "key-2026-03-14T08:45:00Z"})
	old := key{pick(random, providers...), names[0], "old"}
	s.newKey = key{pick(random, old.provider, pick(random, providers...)), names[1], "new"}
	switch way := random.IntN(10); {
	case s.slip == reusedName:
		// The wrong aescbc secret takes one value in 256 for its own. A server that starts with both secrets is then
		// never ready, by chance and before anything was asked, so only a hot reload gets that pair.
		if restarts := !s.hotReload || s.restartAfterwards; restarts && old.provider == "aescbc" {
			old.provider = "secretbox"
		}
		s.newKey.provider, s.newKey.name = old.provider, old.name
	case s.slip == otherProvider:
		s.newKey.provider, s.newKey.name = providers[(slices.Index(providers, old.provider)+1)%len(providers)], old.name
	case s.slip == nestedName:
		s.newKey.provider, s.newKey.name = old.provider, old.name+":2"
		if way < 5 {
			s.newKey.name, old.name = old.name, s.newKey.name
		}
	case s.mustHarm: // A rule that loses its last key falls back to identity, which can make up for a slip.
	case way == 0:
		old = identity
	case way == 1 && s.slip != differentSecrets && s.slip != regeneratedCopy:
		s.newKey = identity
	}
	s.oldKeys = []key{old}
	if random.IntN(3) == 0 {
		s.oldKeys = append(s.oldKeys, key{pick(random, providers...), "spare", pick(random, "spare", old.material)}) // One secret can have two names.
	}
}

// chooseRules keeps wildcards last, since the server refuses a rule that an earlier one masks.
func (s *scenario) chooseRules(random *rand.Rand) {
	resources := []string{"secrets", "configmaps"}
	for _, optional := range []string{pick(random, "widgets."+group, "*."+group, ""), pick(random, "services", "", "", "", "")} {
		if optional != "" {
			resources = append(resources, optional)
		}
	}
	random.Shuffle(len(resources), func(i, j int) { resources[i], resources[j] = resources[j], resources[i] })
	lists := slices.Collect(slices.Chunk(resources, 1+random.IntN(len(resources))))
	if s.wholeFile && random.IntN(6) == 0 {
		lists = append(lists, []string{pick(random, "*.", "*.*")})
	}
	if s.newKey.provider == kms {
		lists = [][]string{resources}
	}
	for i, list := range lists {
		old := s.oldKeys[i%len(s.oldKeys)]
		s.before, s.rotated = append(s.before, rule{list, []key{old}}), append(s.rotated, rule{list, []key{s.newKey, old}})
	}
}
