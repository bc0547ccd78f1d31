package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// serversStatus is what the API servers say.
type serversStatus struct {
	Live     int            `json:"live"`
	Reached  []serverStatus `json:"reached,omitempty"`
	Disagree bool           `json:"disagree,omitempty"` // on the EncryptionConfiguration or a KMS key ID
	Gap      string         `json:"gap,omitempty"`      // Why some may not have been reached.
}

type serverStatus struct {
	Name          string   `json:"name"`
	Encrypts      bool     `json:"encrypts"`
	ConfigHash    string   `json:"configHash,omitempty"`
	KeysWritten   []string `json:"keysWritten,omitempty"` // since it started
	KMSKeyIDs     []string `json:"kmsKeyIDHashes,omitempty"`
	FailedReloads int      `json:"failedReloads,omitempty"`
}

func (a *app) surveyServers(ctx context.Context) (*apiservers.Survey, error) {
	config, err := a.restConfig()
	if err != nil {
		return nil, err
	}
	fleet := apiservers.New(config)
	defer fleet.Close()
	return fleet.Survey(ctx, a.Clock.Now())
}

func (a *app) serversStatus(ctx context.Context) serversStatus {
	survey, err := a.surveyServers(ctx)
	if err != nil {
		return serversStatus{Gap: err.Error()}
	}
	status := serversStatus{Live: len(survey.Leases), Gap: survey.Gap}
	if survey.Blind {
		return status
	}
	status.Disagree = !survey.Encryption().Agreed
	for _, server := range survey.Servers {
		reached := serverStatus{
			Name: server.Name(), Encrypts: server.Configured(), ConfigHash: server.ConfigHash,
			KMSKeyIDs: slices.Sorted(maps.Values(server.KeyIDs())), FailedReloads: server.FailedReloads,
		}
		for _, key := range server.KeysWritten() {
			reached.KeysWritten = append(reached.KeysWritten, key.String())
		}
		status.Reached = append(status.Reached, reached)
	}
	return status
}
