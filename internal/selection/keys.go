package selection

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/encryption"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Keys say which key the API servers are expected to write: one for all resources, or each one's in a file.
type Keys struct {
	svmv1.Encryption
	File *encryption.Config
	Path string // of File, for messages
}

// Given reports whether a key is named. A provider or a hash alone names none.
func (k Keys) Given() bool { return k.KeyName != "" || k.KMSKeyID != "" || k.File != nil }

// Expectation returns what the flags say, apart from the file.
func (k Keys) Expectation() encryption.Expectation {
	return encryption.Expectation{KeyName: k.KeyName, Provider: k.Provider, KMSKeyID: k.KMSKeyID, ConfigHash: k.ConfigHash}
}

// For returns what is expected of one resource.
func (k Keys) For(resource schema.GroupResource) svmv1.Encryption {
	e := k.Expectation().For(resource, k.File)
	return svmv1.Encryption{KeyName: e.KeyName, Provider: e.Provider, KMSKeyID: e.KMSKeyID, ConfigHash: e.ConfigHash, AllowConfigMismatch: k.AllowConfigMismatch}
}
