package cli

import (
	"cmp"
	"errors"
	"io"
	"os"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryptionconfig"
	"github.com/svm-controller/svm-controller/internal/proof"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// keyFlags say which key the API servers are expected to write.
type keyFlags struct {
	name, kmsKeyID, path string
	flags                *pflag.FlagSet
	// file is set by load, if --encryption-config was given.
	file *encryptionconfig.Config
}

func (k *keyFlags) addFlags(flags *pflag.FlagSet) {
	k.flags = flags
	flags.StringVar(&k.name, "key", "", "The name of the new key or KMS provider, or identity for no encryption.")
	flags.StringVar(&k.kmsKeyID, "kms-key-id", "", "The new key ID, as the KMS v2 plugin reports it.")
	flags.StringVar(&k.path, "encryption-config", "", "An EncryptionConfiguration file (- for standard input) that names the resources and their keys. Its secrets stay in this process.")
}

// load checks the flags and reads the file.
func (k *keyFlags) load(stdin io.Reader) error {
	// An unset shell variable must not turn the check off.
	for flag, value := range map[string]string{"key": k.name, "kms-key-id": k.kmsKeyID, "encryption-config": k.path} {
		if value == "" && k.flags.Changed(flag) {
			return usageErrorf("--%s is empty", flag)
		}
	}
	switch {
	case k.name == apiservers.Identity && k.kmsKeyID != "":
		return usageErrorf("--key identity has no --kms-key-id")
	case k.path == "":
		return nil
	case k.name != "":
		return usageErrorf("--encryption-config names the key, so leave out --key")
	}
	in := stdin
	if k.path != "-" {
		file, err := os.Open(k.path)
		if err != nil {
			return usageError(err)
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	var err error
	if k.file, err = encryptionconfig.Read(in); err != nil {
		return usageErrorf("%s: %w", k.path, err)
	}
	return nil
}

func (k *keyFlags) given() bool { return k.name != "" || k.kmsKeyID != "" || k.path != "" }

// expectation returns what the flags say about one resource.
func (k *keyFlags) expectation(resource schema.GroupResource) proof.Expectation {
	if k.file == nil {
		return proof.Expectation{KeyName: k.name, KMSKeyID: k.kmsKeyID}
	}
	key, _ := k.file.WriteKey(resource)
	expect := proof.Expectation{KeyName: key.Name, Provider: key.Provider, ConfigHash: k.file.Hash}
	switch key.Provider {
	case apiservers.Identity:
		expect.KeyName = apiservers.Identity
	case apiservers.KMS:
		expect.KMSKeyID = k.kmsKeyID
	}
	return expect
}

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
