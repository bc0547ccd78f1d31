package migrate

import "strings"

// inFlags has whole phrases, since a message can also name a custom resource's own field, such as spec.pruning.
var inFlags = strings.NewReplacer(
	"set spec.encryption.allowConfigMismatch", "set --allow-config-mismatch",
	"the key with spec.encryption.keyName", "the key with --key",
	"which takes spec.encryption.keyName", "which takes --key",
	"spec.managedFields: Auto", "--managed-fields=Auto",
	"spec.managedFields: Keep", "--managed-fields=Keep",
	"spec.managedFields: Relabel", "--managed-fields=Relabel",
	"spec.minAssurance: Assumed", "--min-assurance=Assumed",
	"spec.mutation: Allow", "--mutation=Allow",
	"spec.mutation: Refuse", "--mutation=Refuse",
	"spec.pruning: Allow", "--pruning=Allow",
	"spec.subresource: status", "--subresource=status",
)

// InFlags rewords a message of the engine, which names the fields of a spec, for the plugin's user.
func InFlags(message string) string { return inFlags.Replace(message) }
