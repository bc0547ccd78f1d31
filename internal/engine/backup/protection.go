package backup

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Protection says how etcd keeps a value. A higher one protects it better.
type Protection int

// The protections.
const (
	Plain Protection = iota
	// LocalKey is a key in the API servers' EncryptionConfiguration.
	LocalKey
	KMS
)

func (p Protection) String() string {
	return [...]string{Plain: "not encrypted", LocalKey: "encrypted with a local key", KMS: "encrypted through KMS"}[p]
}

// InCluster is a place whose copies are Secrets, and so are protected as the API servers protect those.
type InCluster interface {
	// WriteProbe writes a Secret that holds nothing, which shows how a copy would be stored.
	WriteProbe(context.Context) (types.NamespacedName, error)
}

// DefaultDir is a folder that the user did not choose. Nothing is known of its disk, so it takes no encrypted object.
type DefaultDir struct{ Dir }

// KindLessProtected is a copy that would be easier to read than its object. Nobody can allow that but by choosing a folder.
const KindLessProtected verdict.Kind = "CopyLessProtected"

// Compare judges a place for the copies of a resource. Where the evidence is in doubt, original is the most that
// the objects may have, and copies the least that the place is shown to give.
func Compare(resource string, original Protection, place string, copies Protection) verdict.Finding {
	if copies >= original {
		return verdict.Finding{Verdict: verdict.Fine, Kind: KindLessProtected}
	}
	return verdict.Finding{
		Verdict: verdict.Unsafe,
		Kind:    KindLessProtected,
		Message: fmt.Sprintf("%s may be %s in etcd, and %s are %s, as far as can be seen", resource, original, place, copies),
		Remedy: verdict.Remedy{Action: "Save to Secrets that are encrypted as well (--backup-namespace), " +
			"or give the plugin a --backup-dir on an encrypted disk"},
	}
}
