package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	// firstUnsafeDeletion is the release from which the API deletes an object that it cannot read, by default.
	firstUnsafeDeletion = "1.37"
	askTimeout          = 10 * time.Second
)

// Deletion is a value that nothing at hand decrypts. Inspect only names it.
type Deletion struct {
	StoredObject
	// URL is the object's path in the API, if the API server has failed to decrypt it too, and can delete it all the same.
	URL string
}

// deletions leaves out whatever may be healthy: such a deletion does not ask why an object cannot be read.
func (in *inspector) deletions(ctx context.Context, summary etcd.Summary) (deletions []Deletion) {
	for _, set := range summary.Sets {
		switch {
		case !set.Undecryptable:
		case set.Key.Provider == keyconfig.KMS && !pluginDecrypts(summary, set.Key.Name):
			in.warn(fmt.Sprintf("No deletion is given for values under %s. Its plugin has decrypted nothing, so the key may still be in the KMS.",
				set.Key))
		default:
			for _, object := range objectsOf(set, summary.Prefix) {
				deletions = append(deletions, Deletion{StoredObject: object})
			}
		}
	}
	if len(deletions) == 0 {
		return nil
	}
	clients, err := in.Connect()
	if err == nil {
		var objection string
		objection, err = askServer(ctx, clients, deletions)
		if objection != "" {
			in.warn("No deletion is given, since " + objection + ".")
			return nil
		}
	}
	if err != nil {
		in.warn("No API server confirmed that it cannot read these values, so delete none unless the file is the one that the servers run: " +
			apierror.Message(err))
	}
	return deletions
}

func pluginDecrypts(summary etcd.Summary, provider string) bool {
	return slices.ContainsFunc(summary.Sets, func(set etcd.ValueSet) bool {
		return set.State == etcd.Readable && set.Key.Is(keyconfig.Key{Provider: keyconfig.KMS, Name: provider})
	})
}

// askServer reads each object, and fills in the URLs. An objection is a sign that the server has a key which the files lack.
func askServer(ctx context.Context, clients *cluster.Clients, deletions []Deletion) (objection string, unconfirmed error) {
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	info, err := clients.Discovery.ServerVersionWithContext(asking)
	if err != nil {
		return "", err
	}
	release, err := version.ParseGeneric(info.GitVersion)
	canDelete := err == nil && release.AtLeast(version.MustParseGeneric(firstUnsafeDeletion))
	var resource catalog.Resource
	for i, deletion := range deletions {
		if resource.GVR.GroupResource() != deletion.Resource {
			resource, err = clients.Catalog.Lookup(ctx, deletion.Resource.WithVersion(""))
			if err != nil {
				unconfirmed = err
				continue
			}
		}
		url := catalog.Path(resource.GVR, deletion.Name.Namespace) + "/" + deletion.Name.Name
		_, err := clients.Direct.Do(ctx, metaclient.Request{Path: url, Accept: metaclient.AcceptMetadata})
		switch class := apierror.Classify(err); {
		case err == nil:
			return fmt.Sprintf("the API server reads %s %s, and so has a key that the file lacks. Give the file that it runs",
				deletion.Resource, deletion.Name), nil
		case class == apierror.DependencyDown || apierror.IsLostVersion(err):
			return fmt.Sprintf("the API server fails on %s %s for another cause than a lost key: %s",
				deletion.Resource, deletion.Name, apierror.Message(err)), nil
		case class == apierror.Unreachable:
			return "", err
		case class != apierror.Unreadable:
			unconfirmed = err
		case canDelete:
			deletions[i].URL = url
		}
	}
	return "", unconfirmed
}
