package cli

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// encryptionFlags fill in spec.encryption.
type encryptionFlags struct {
	keys                 keyFlags
	provider, configHash string
}

var sha256Text = regexp.MustCompile(`^(sha256:)?[0-9a-fA-F]{64}$`)

func (f *encryptionFlags) addFlags(cmd *cobra.Command) {
	f.keys.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&f.configHash, "config-hash", "", "The SHA-256 of the EncryptionConfiguration file that the API servers should have loaded.")
	addChoice(cmd, &f.provider, "provider", "The provider of --key, where several have a key of that name", "aescbc", "aesgcm", "secretbox", "kms", "identity")
}

func (f *encryptionFlags) validate(given func(flag string) bool) error {
	switch {
	case f.keys.path != "" && f.provider+f.configHash != "":
		return errors.New("--encryption-config gives the provider and the hash, so leave out --provider and --config-hash")
	case given("config-hash") && !sha256Text.MatchString(f.configHash):
		return errors.New("--config-hash must be 64 hexadecimal digits")
	}
	return nil
}

// expectation returns what the API servers should write for a resource, or nil if the user has not said.
func (f *encryptionFlags) expectation(resource schema.GroupResource) *svmv1.Encryption {
	expect := svmv1.Encryption(f.keys.expectation(resource))
	expect.Provider, expect.ConfigHash = cmp.Or(expect.Provider, f.provider), cmp.Or(expect.ConfigHash, f.configHash)
	if expect == (svmv1.Encryption{}) {
		return nil
	}
	return &expect
}

// addCovered plans the resources of the EncryptionConfiguration.
func (p *planner) addCovered(ctx context.Context) error {
	stores, unreadable, err := p.resolver.catalog.Stores(ctx)
	if err != nil {
		return err
	}
	covered, unreachable := p.encryption.keys.file.Select(stores, unreadable)
	for _, store := range covered {
		p.addStore(ctx, store)
	}
	for _, what := range unreachable {
		p.Warnings = append(p.Warnings, "the file also covers "+what+", which no migration reaches. Run kubectl svm verify before dropping a key")
	}
	if len(covered) == 0 && !p.ignoreNotFound {
		p.fail(p.encryption.keys.path, svmv1.ReasonResourceNotFound, "the server has none of the file's resources")
	}
	return nil
}

func (p *planner) isEncrypted(ctx context.Context, resource schema.GroupResource) bool {
	if file := p.encryption.keys.file; file != nil {
		_, covered := file.WriteKey(resource)
		return covered
	}
	survey, err := p.app.surveyServers(ctx)
	return p.encryption.keys.given() || err == nil && slices.Contains(survey.Encryption().Resources, resource.String())
}

// mustTakeTurns reports whether the migrations would drown each other's proof, as they do
// on servers whose key counters add all resources together.
func (a *app) mustTakeTurns(ctx context.Context, migrations []migration) bool {
	if len(migrations) < 2 || !slices.ContainsFunc(migrations, func(m migration) bool { return m.spec.Encryption != nil }) {
		return false
	}
	survey, err := a.surveyServers(ctx)
	return err == nil && survey.Encryption().Pooled
}
