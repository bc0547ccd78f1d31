package cli

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// addCovered plans the resources of the EncryptionConfiguration.
func (p *planner) addCovered(ctx context.Context) error {
	stores, unreadable, err := p.resolver.catalog.Stores(ctx)
	if err != nil {
		return err
	}
	covered, unreachable := p.encryption.keys.file.Select(stores, unreadable)
	for _, store := range covered {
		p.addStore(ctx, store)
	}
	for _, what := range unreachable {
		p.Warnings = append(p.Warnings, "the file also covers "+what+", which no migration reaches. Run kubectl svm verify before dropping a key")
	}
	if len(covered) == 0 && !p.ignoreNotFound {
		p.fail(p.encryption.keys.path, svmv1.ReasonResourceNotFound, "the server has none of the file's resources")
	}
	return nil
}

func (p *planner) isEncrypted(ctx context.Context, resource schema.GroupResource) bool {
	if file := p.encryption.keys.file; file != nil {
		_, covered := file.WriteKey(resource)
		return covered
	}
	survey, err := p.app.surveyServers(ctx)
	return p.encryption.keys.given() || err == nil && slices.Contains(survey.Encryption().Resources, resource.String())
}
