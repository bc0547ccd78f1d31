package migrate

import (
	"k8s.io/client-go/rest"
)

// RunsInPod reports whether this process is a Pod's, whose files go with it.
func RunsInPod(config *rest.Config) bool { return config.BearerTokenFile == podTokenFile }
