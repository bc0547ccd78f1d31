package cli

import (
	"io"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryptionconfig"
	"github.com/svm-controller/svm-controller/internal/proof"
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
