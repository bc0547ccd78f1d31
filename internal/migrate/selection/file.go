package selection

import (
	"context"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/cluster"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// CheckFields returns an InputError if a file has fields that the cluster's API server would refuse.
// Only such a file costs a request. file may be nil.
func CheckFields(ctx context.Context, clients *cluster.Clients, file *keyconfig.Config) error {
	if file == nil || file.UnknownFields() == nil {
		return nil
	}
	release, err := clients.Discovery.ServerVersionWithContext(ctx)
	if err != nil {
		return fmt.Errorf("reading the API server's version: %w", err)
	}
	if !keyconfig.IgnoresUnknownFields(release.GitVersion) {
		return verdict.InputError{Err: file.UnknownFields()}
	}
	return nil
}
