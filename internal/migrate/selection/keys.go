package selection

import (
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Keys say which key the API servers are expected to write: one for all resources, or each one's in a file.
type Keys struct {
	svmv1.Encryption
	File *keyconfig.Config
	Path string // of File, for messages
}

// Given reports whether a key is named. A provider or a hash alone names none.
func (k Keys) Given() bool { return k.KeyName != "" || k.KMSKeyID != "" || k.File != nil }

// Expectation returns what the flags say, apart from the file.
func (k Keys) Expectation() keyconfig.Expectation {
	return keyconfig.Expectation{KeyName: k.KeyName, Provider: k.Provider, KMSKeyID: k.KMSKeyID, ConfigHash: k.ConfigHash}
}

// For returns what is expected of one resource.
func (k Keys) For(resource schema.GroupResource) svmv1.Encryption {
	e := k.Expectation().For(resource, k.File)
	return svmv1.Encryption{
		KeyName:             e.KeyName,
		Provider:            e.Provider,
		KMSKeyID:            e.KMSKeyID,
		ConfigHash:          e.ConfigHash,
		AllowConfigMismatch: k.AllowConfigMismatch,
	}
}

// shortHash matches a key ID as messages abbreviate it.
var shortHash = regexp.MustCompile(`^sha256:[0-9a-f]{12}$`)

// SplitKeyName takes a key as it is printed, such as aescbc:k1, apart into its provider and its name.
func (k *Keys) SplitKeyName() error {
	if shortHash.MatchString(k.KMSKeyID) {
		return errors.New("--kms-key-id takes the key ID that the KMS plugin reports, and not its hash")
	}
	key := keyconfig.ParseKey(k.KeyName)
	if key.Provider == "" {
		return nil
	}
	if k.Provider != "" && k.Provider != key.Provider {
		return fmt.Errorf("--key %s and --provider %s name different providers", k.KeyName, k.Provider)
	}
	k.Provider = key.Provider
	k.KeyName = key.Name
	return nil
}
