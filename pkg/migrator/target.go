package migrator

import (
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

// target is what a migration writes, and what it must end up as.
type target struct {
	// resource is in the version through which objects are written.
	resource catalog.Resource
	crd      *crdmodel.Definition // Nil for other resources.
	servers  assurance.Observation
}

// form identifies the stored form, apart from its encryption.
func (t target) form() string {
	if t.crd != nil {
		return fmt.Sprintf("%s %s %d", t.resource, t.crd.Metadata.UID, t.crd.Metadata.Generation)
	}
	return fmt.Sprintf("%s %s", t.resource, t.resource.StorageVersionHash)
}

// specWrite tells apart two writes of a CRD's spec that have one generation.
func (t target) specWrite() string {
	switch {
	case t.crd == nil:
		return ""
	case t.crd.SpecWrittenAt().IsZero():
		return t.crd.Metadata.ResourceVersion
	}
	return t.crd.SpecWrittenAt().UTC().Format(time.RFC3339)
}

// needsTrim reports whether the target is a CRD whose storedVersions is due for a trim.
func (t target) needsTrim() bool {
	return t.crd != nil && t.crd.NeedsTrim(writer.FieldManager)
}

func (t target) crdPath() string {
	return "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + t.crd.Metadata.Name
}

func (t target) lostVersionRemedy() string {
	if t.crd != nil {
		return "the CRD no longer has. Put it back in spec.versions, then migrate again"
	}
	return "this Kubernetes release no longer has. Migrate them on a release that has it"
}

// movedTo says why work towards t does not count for the target as it is now, or returns "".
func (t target) movedTo(now target) string {
	switch {
	case now.form() != t.form():
		return targetMoved
	case now.specWrite() != t.specWrite():
		return specRewritten
	default:
		return ""
	}
}
