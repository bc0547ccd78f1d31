package verify

import (
	"context"

	"k8s.io/client-go/metadata"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

// UnservedCRDs describes the CRDs whose objects are stored, but out of the API's reach.
func UnservedCRDs(ctx context.Context, api metadata.Interface, stores []catalog.Resource) []string {
	return unservedCRDs(ctx, api, stores)
}
