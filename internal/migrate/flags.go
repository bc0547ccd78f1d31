package migrate

import "strings"

// InFlags rewords a message of the engine, which names the fields of a spec, for the plugin's user.
func InFlags(message string) string {
	return strings.NewReplacer(
		"spec.encryption.allowConfigMismatch", "--allow-config-mismatch",
		"spec.encryption.keyName", "--key",
		"spec.managedFields: ", "--managed-fields=",
		"spec.minAssurance: ", "--min-assurance=",
		"spec.mutation: ", "--mutation=",
		"spec.pruning: ", "--pruning=",
		"spec.subresource: ", "--subresource=",
	).Replace(message)
}
