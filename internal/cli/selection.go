package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// selection says which resources to migrate.
type selection struct {
	names          []string
	groups         []string
	stale, all     bool
	ignoreNotFound bool
	encryption     encryptionFlags
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.groups, "group", nil, "Migrate every resource of these API groups, where core is the one without a name. With --stale, only the stale ones.")
	flags.BoolVar(&s.stale, "stale", false, "Migrate the CRDs that kubectl svm status says need it.")
	flags.BoolVar(&s.all, "all", false, "Migrate everything that is stored.")
	flags.BoolVar(&s.ignoreNotFound, "ignore-not-found", false, "Leave out resources and groups that the cluster does not have.")
}

func (s selection) validate() error {
	ways := slices.DeleteFunc([]bool{len(s.names) > 0, len(s.groups) > 0 || s.stale, s.all}, func(used bool) bool { return !used })
	if len(ways) > 1 || len(ways) == 0 && s.encryption.keys.path == "" {
		return errors.New("say what to migrate in one way: RESOURCE..., --group, --stale, --all or --encryption-config")
	}
	return nil
}

func (s selection) includesGroup(group string) bool {
	return len(s.groups) == 0 || slices.ContainsFunc(s.groups, func(typed string) bool { return groupNamed(typed) == group })
}

func groupNamed(typed string) string {
	if strings.EqualFold(typed, "core") {
		return ""
	}
	return strings.ToLower(typed)
}
