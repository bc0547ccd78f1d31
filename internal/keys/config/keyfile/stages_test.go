package keyfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig" //nolint:depguard // The server's own loader is the oracle.
	"k8s.io/apiserver/pkg/storage/value"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

// fileOf spells out rules such as "secrets,configmaps=aescbc:a,identity". A key's secret follows from its name, and "a~2" is another under the name a.
func fileOf(endpoint string, rules ...string) []byte {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	for _, rule := range rules {
		entries, keys, _ := strings.Cut(rule, "=")
		text += fmt.Sprintf("- resources: ['%s']\n  providers:\n", strings.ReplaceAll(entries, ",", "', '"))
		for key := range strings.SplitSeq(keys, ",") {
			kind, name, _ := strings.Cut(key, ":")
			secret := sha256.Sum256([]byte(name))
			name, _, _ = strings.Cut(name, "~")
			switch kind {
			case keyconfig.Identity:
				text += "  - identity: {}\n"
			case keyconfig.KMS:
				text += fmt.Sprintf("  - kms: {apiVersion: v2, name: %q, endpoint: %q}\n", name, endpoint)
			default:
				text += fmt.Sprintf("  - %s: {keys: [{name: %q, secret: %s}]}\n", kind, name, base64.StdEncoding.EncodeToString(secret[:]))
			}
		}
	}
	return []byte(text)
}

func spelt(rules string) []byte { return fileOf("unix:///kms", strings.Fields(rules)...) }

// rulesIn is the reverse of fileOf.
func rulesIn(t *testing.T, text []byte) string {
	file, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	var rules []string
	for _, rule := range file.Rules() {
		var entries, keys []string
		for _, entry := range rule.Entries {
			entries = append(entries, keyconfig.EntryName(entry))
		}
		for _, key := range rule.Keys {
			keys = append(keys, key.String())
		}
		rules = append(rules, strings.Join(entries, ",")+"="+strings.Join(keys, ","))
	}
	return strings.Join(rules, " ")
}

func TestStages(t *testing.T) {
	for name, test := range map[string]struct{ from, to, want string }{
		"a new key": {"secrets=aescbc:a", "secrets=aescbc:b", "secrets=aescbc:a,aescbc:b | secrets=aescbc:b,aescbc:a | TO"},
		"turned on": {"secrets=identity", "secrets=aesgcm:a,identity", "secrets=identity,aesgcm:a | TO"},
		"turned off": {
			"secrets=aescbc:a", "secrets=identity", "secrets=aescbc:a,identity | secrets=identity,aescbc:a | TO",
		},
		"a resource leaves": {
			"secrets,pods=aescbc:a,identity", "secrets=aescbc:a,identity", "FROM | secrets=aescbc:a,identity pods=identity,aescbc:a | TO",
		},
		"a resource joins a KMS provider": {
			"secrets=kms:v", "secrets,pods=kms:v", "pods=identity secrets,pods=kms:v | secrets,pods=kms:v pods=identity | TO",
		},
		"a wildcard": {
			"secrets=aescbc:a", "*.*=aescbc:a,identity", "secrets=aescbc:a,identity *.*=identity,aescbc:a | TO",
		},
		"a key for reading":     {"secrets=aescbc:a", "secrets=aescbc:a,aescbc:b", "FROM | TO"},
		"an unused key goes":    {"secrets=aescbc:a,aescbc:b", "secrets=aescbc:a", "FROM | FROM | TO"},
		"no change":             {"secrets=aescbc:a", "secrets=aescbc:a", "FROM | FROM"},
		"a name like a number":  {"secrets=aescbc:1", "secrets=aescbc:2", "secrets=aescbc:1,aescbc:2 | secrets=aescbc:2,aescbc:1 | TO"},
		"an old name":           {"secrets=aescbc:a", "secrets=aescbc:a~2", "different keys under the name aescbc:a"},
		"two secrets swapped":   {"secrets=aescbc:a,aescbc:a~2", "secrets=aescbc:a~2,aescbc:a", "turns one in 256 values into garbage"},
		"KMS joins a wildcard":  {"secrets=kms:v", "*.*=kms:v", "by way of a file that has those resources under a local key"},
		"KMS providers swapped": {"secrets=kms:v pods=kms:w", "secrets=kms:w pods=kms:v", "in two rules"},
	} {
		from, to := spelt(test.from), spelt(test.to)
		files, err := Stages(from, to)
		if err != nil {
			if !strings.Contains(err.Error(), test.want) {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		var got []string
		for _, file := range files[1:] {
			switch {
			case bytes.Equal(file, from):
				got = append(got, "FROM")
			case bytes.Equal(file, to):
				got = append(got, "TO")
			default:
				got = append(got, rulesIn(t, file))
			}
		}
		if strings.Join(got, " | ") != test.want {
			t.Errorf("%s: got %s", name, strings.Join(got, " | "))
		}
	}
}

func TestMerge(t *testing.T) {
	need := func(resource, key string, first bool) Need {
		file, _ := Parse(spelt("any=" + key))
		spare := file.Rules()[0].Keys[0]
		return Need{Resource: schema.ParseGroupResource(resource), Key: spare.Key, SecretHash: spare.SecretHash, First: first}
	}
	renamed := need("secrets", "aescbc:a", false)
	renamed.Key.Name = "then"
	spare := spelt("events=aescbc:a,aescbc:b~2,aesgcm:unneeded,kms:v")
	for name, test := range map[string]struct {
		need Need
		want string
	}{
		"a lost key":            {need("secrets", "aescbc:a", false), "secrets=aescbc:b,aescbc:a"},
		"a lost rule":           {need("pods", "kms:v", false), "secrets=aescbc:b pods=identity,kms:v"},
		"plain text":            {need("secrets", "identity", false), "secrets=aescbc:b,identity"},
		"a renamed secret":      {renamed, "secrets=aescbc:b,aescbc:then"},
		"the write key's name":  {need("secrets", "aescbc:b~2", true), "secrets=aescbc:new,aescbc:b,aescbc:b"},
		"a secret that is lost": {need("secrets", "aescbc:z", false), "no file has the secret of aescbc:z"},
	} {
		merged, err := Merge([][]byte{spelt("secrets=aescbc:b"), spare}, []Need{test.need}, "new")
		got := fmt.Sprint(err)
		if err == nil {
			got = rulesIn(t, merged)
		}
		if got != test.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

// randomFile draws until kube-apiserver would load the result.
func randomFile(random *rand.Rand, endpoint string, withKMS bool) []byte {
	entries := []string{"secrets", "configmaps", "deployments.apps", "jobs.batch", "*.", "*.apps", "*.*"}
	keys := []string{"identity", "aescbc:a", "aescbc:b", "aesgcm:a", "secretbox:c"}
	if withKMS {
		keys = append(keys, "kms:v", "kms:w")
	}
	some := func(from []string, most int) string {
		var drawn []string
		for _, i := range random.Perm(len(from))[:1+random.IntN(most)] {
			drawn = append(drawn, from[i])
		}
		return strings.Join(drawn, ",")
	}
	for {
		var rules []string
		for range 1 + random.IntN(3) {
			rules = append(rules, some(entries, 2)+"="+some(keys, 3))
		}
		text := fileOf(endpoint, rules...)
		if _, err := Parse(text); err == nil {
			return text
		}
	}
}

// loadedServer is a file as kube-apiserver loads it.
type loadedServer struct {
	encryptionconfig.StaticTransformers
}

func load(ctx context.Context, t *testing.T, text []byte) loadedServer {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := encryptionconfig.LoadEncryptionConfig(ctx, path, true, "")
	if err != nil {
		t.Fatalf("the server refuses %s: %v", rulesIn(t, text), err)
	}
	return loadedServer{config.Transformers}
}

// reads reports whether one server reads what another writes, and whether it would write it in the same way.
func (s loadedServer) reads(t *testing.T, writer loadedServer, resource schema.GroupResource) (reads, current bool) {
	const object = "k8s\x00an object"
	stored, err := writer.TransformerForResource(resource).TransformToStorage(t.Context(), []byte(object), value.DefaultContext("key"))
	if err != nil {
		t.Fatal(err)
	}
	read, _, err := s.TransformerForResource(resource).TransformFromStorage(t.Context(), stored, value.DefaultContext("key"))
	own, _ := s.TransformerForResource(resource).TransformToStorage(t.Context(), []byte(object), value.DefaultContext("key"))
	prefix := func(stored []byte) []string { return strings.SplitN(string(stored)+":::::", ":", 6)[:5] }
	return err == nil && string(read) == object, slices.Equal(prefix(own), prefix(stored))
}

func TestServersOnNeighbouringStagesReadEachOther(t *testing.T) {
	endpoint := kmsplugin.Start(t, "id").Endpoint()
	refused := 0
	const pairs = 150
	for seed := range uint64(pairs) {
		random := rand.New(rand.NewPCG(seed, 0))
		withKMS := seed%2 == 0
		from, to := randomFile(random, endpoint, withKMS), randomFile(random, endpoint, withKMS)
		files, err := Stages(from, to)
		if errors.Is(err, ErrKMSInTwoRules) && withKMS {
			refused++
			continue
		}
		if err != nil {
			t.Fatalf("seed %d, from %s to %s: %v", seed, rulesIn(t, from), rulesIn(t, to), err)
		}
		if !bytes.Equal(files[0], from) || !bytes.Equal(files[len(files)-1], to) {
			t.Fatalf("seed %d: the stages do not lead from one file to the other", seed)
		}
		if fault := faultIn(t, files); fault != "" {
			t.Errorf("seed %d, from %s to %s: %s", seed, rulesIn(t, from), rulesIn(t, to), fault)
		}
	}
	t.Logf("%d of %d pairs with KMS providers have no stages", refused, pairs/2)
	if refused > pairs/4 {
		t.Errorf("%d pairs were refused", refused)
	}
}

// A change that has no stages can be made in two, as its error advises.
func TestAnyFileLeadsToAndFromALocalKey(t *testing.T) {
	local := spelt("*.*=secretbox:between")
	for seed := range uint64(300) {
		file := randomFile(rand.New(rand.NewPCG(seed, 1)), "unix:///kms", true)
		parsed, _ := Parse(file)
		var named int
		for _, rule := range parsed.Rules() {
			named += len(rule.Entries)
		}
		if named > len(parsed.Entries) { // A resource in two rules can tie a wildcard to another rule's KMS provider.
			continue
		}
		_, there := Stages(file, local)
		_, back := Stages(local, file)
		if err := errors.Join(there, back); err != nil {
			t.Errorf("seed %d, %s: %v", seed, rulesIn(t, file), err)
		}
	}
}

func faultIn(t *testing.T, files [][]byte) string {
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	var servers []loadedServer
	for _, file := range files {
		servers = append(servers, load(ctx, t, file))
	}
	first, reading, writing, last := servers[0], servers[1], servers[2], servers[len(servers)-1]
	for _, name := range []string{"secrets", "configmaps", "pods", "deployments.apps", "daemonsets.apps", "jobs.batch", "widgets.example.com"} {
		resource := schema.ParseGroupResource(name)
		for i, server := range servers[1:] {
			forward, _ := server.reads(t, servers[i], resource)
			back, _ := servers[i].reads(t, server, resource)
			if !forward || !back {
				return fmt.Sprintf("the files %d and %d do not read each other's %s", i, i+1, name)
			}
		}
		if _, current := reading.reads(t, first, resource); !current {
			return "the second file writes " + name + " otherwise than the first"
		}
		if _, current := writing.reads(t, last, resource); !current {
			return "the migration would not write " + name + " as the last file does"
		}
		original, _ := Parse(files[0])
		for _, key := range original.Readers(resource) { // Any of them may have written what is stored.
			earlier := load(ctx, t, fileOf(endpointIn(original), name+"="+key.String()))
			stillRead, _ := writing.reads(t, earlier, resource)
			readMeanwhile, _ := reading.reads(t, earlier, resource)
			if !stillRead || !readMeanwhile {
				return fmt.Sprintf("%s under %s become unreadable before their migration", name, key)
			}
		}
	}
	return ""
}

func endpointIn(file *keyconfig.Config) string {
	for _, rule := range file.Rules() {
		for _, key := range rule.Keys {
			if key.Plugin != nil {
				return key.Plugin.Endpoint
			}
		}
	}
	return ""
}
