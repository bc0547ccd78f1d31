package migrate

import "testing"

func TestOnlyOurOwnSettingsBecomeFlags(t *testing.T) {
	for message, want := range map[string]string{
		"To go on regardless, set spec.pruning: Allow":      "To go on regardless, set --pruning=Allow",
		"Name the key with spec.encryption.keyName instead": "Name the key with --key instead",
		"set spec.encryption.allowConfigMismatch":           "set --allow-config-mismatch",
		"spec.pruning: Required value":                      "spec.pruning: Required value",
		"spec.encryption.keyName would be lost":             "spec.encryption.keyName would be lost",
	} {
		if got := InFlags(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
