package selection

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryptionconfig"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Keys say which key the API servers are expected to write: one for all resources, or each one's in a file.
type Keys struct {
	svmv1.Encryption
	File *encryptionconfig.Config
	Path string // of File, for messages
}

// Given reports whether a key is named. A provider or a hash alone names none.
func (k Keys) Given() bool { return k.KeyName != "" || k.KMSKeyID != "" || k.File != nil }

// For returns what is expected of one resource.
func (k Keys) For(resource schema.GroupResource) svmv1.Encryption {
	if k.File == nil {
		return k.Encryption
	}
	key, _ := k.File.WriteKey(catalog.Store(resource))
	expect := svmv1.Encryption{KeyName: key.Name, Provider: key.Provider, ConfigHash: k.File.Hash}
	switch key.Provider {
	case apiservers.Identity:
		expect.KeyName = apiservers.Identity
	case apiservers.KMS:
		expect.KMSKeyID = k.KMSKeyID
	}
	return expect
}
