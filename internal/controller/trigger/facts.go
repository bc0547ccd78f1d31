package trigger

import (
	"strconv"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/internal/controller/poller"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// OptOutAnnotation, set to "false" on a CRD, keeps it from being migrated automatically.
const OptOutAnnotation = "svm.dev/auto-migrate"

// facts are all that a decision depends on, besides the record and the options.
type facts struct {
	now time.Time
	// nonce makes the names of new migrations unique.
	nonce string
	polled
	crds map[string]crdFacts
	// keyUsage has the results of the checks that began after the last recorded change of keys.
	keyUsage map[string]migrator.KeyUsage
	// goneManagers has the CRDs whose objects were found, since the last pass, to have managedFields in a version that is gone.
	goneManagers []string
	// migrations are the trigger's own, by name.
	migrations map[string]*svmv1.StorageVersionMigration
}

// polled is what no watch reports.
type polled struct {
	// builtins has the storageVersionHash of each served store that is not a CRD.
	builtins map[string]string
	// encryption is nil while the API servers cannot be read.
	encryption *encryption
}

func polledIn(result *poller.Result) polled {
	seen := polled{builtins: map[string]string{}}
	for name, store := range result.Builtins {
		seen.builtins[name] = store.StorageVersionHash
	}
	if result.Servers != nil {
		seen.encryption = encryptionIn(*result.Servers)
	}
	return seen
}

type crdFacts struct {
	storageVersion string
	// stale means that objects may be stored in another version.
	stale         bool
	optedOut      bool
	allowsPruning bool
	// served means that the CRD is established, has a served version, and is not being deleted.
	served bool
}

func factsOf(object *apiextensionsv1.CustomResourceDefinition) crdFacts {
	definition := crdmodel.From(object)
	// Converting can lose data, so a value that is not clearly a yes is a no.
	value, annotated := object.Annotations[OptOutAnnotation]
	allowed, _ := strconv.ParseBool(strings.TrimSpace(value))
	return crdFacts{
		storageVersion: definition.Storage().Name,
		stale:          len(definition.OldStoredVersions()) > 0,
		optedOut:       annotated && !allowed,
		allowsPruning:  definition.AllowsPruning(),
		served:         crdmodel.CanBeMigrated(object),
	}
}
