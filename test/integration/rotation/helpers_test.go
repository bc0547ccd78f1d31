// Package rotation tests kubectl svm inspect, check --encryption-config and rotate against real servers.
package rotation

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

const fine, failed, badInput, unknown = 0, 1, 2, 3

const hashMetric = "apiserver_encryption_config_controller_last_config_info"

// keyMaterial matches 32 bytes in base64.
var keyMaterial = regexp.MustCompile(`[A-Za-z0-9+/]{43}=`)

var expect = harness.Expect

// offline runs the plugin with a kubeconfig that does not exist.
func offline(h *harness.T, args ...string) harness.Result {
	return h.Plugin(append(args, "--kubeconfig", filepath.Join(h.Dir, "absent"))...)
}

func saved(h *harness.T, text string) string { return h.WriteFile("*.yaml", []byte(text)) }

func showsHash(t *testing.T, h *harness.T) bool {
	metrics, err := h.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	h.Must(err)
	return strings.Contains(string(metrics), "\n"+hashMetric)
}

// lacksKey tells a value that a server cannot decrypt from a server that is down.
func lacksKey(err error) bool {
	return err != nil && regexp.MustCompile(`no matching (key|prefix)|encrypted data|decrypt|transform`).MatchString(err.Error())
}
