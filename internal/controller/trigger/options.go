package trigger

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Options configure the trigger.
type Options struct {
	Include, Exclude []string
	MigrateOnInstall bool
	Delay            time.Duration
	PollPeriod       time.Duration
	Backoff          time.Duration
	MaxBackoff       time.Duration
	Retention        time.Duration
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	return &Options{
		Include:    []string{"*"},
		PollPeriod: 2 * time.Minute,
		Backoff:    time.Minute,
		MaxBackoff: 6 * time.Hour,
		Retention:  24 * time.Hour,
	}
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.Include, "auto-trigger-include", o.Include,
		"Resources to migrate automatically, as patterns over full plural names, such as secrets,deployments.apps,*.example.com.")
	flags.StringSliceVar(&o.Exclude, "auto-trigger-exclude", o.Exclude,
		"Resources never to migrate automatically, as patterns. Wins over --auto-trigger-include.")
	flags.BoolVar(&o.MigrateOnInstall, "auto-trigger-migrate-on-install", o.MigrateOnInstall,
		"Migrate every resource when there is no record of the cluster yet. "+
			"Otherwise a first install migrates only CRDs with old stored versions.")
	flags.DurationVar(&o.Delay, "auto-trigger-delay", o.Delay,
		"How long to leave a resource's objects alone after its storage version has changed, so that the release can be rolled back.")
	flags.DurationVar(&o.PollPeriod, "auto-trigger-poll-period", o.PollPeriod,
		"How often to ask the API servers about their keys and storage versions, for the trigger and for the metrics. "+
			"CRDs are watched, not polled.")
	flags.DurationVar(&o.Backoff, "auto-trigger-backoff", o.Backoff,
		"How long to wait before retrying a failed automatic migration. Doubles with each failure.")
	flags.DurationVar(&o.MaxBackoff, "auto-trigger-max-backoff", o.MaxBackoff,
		"The longest wait before retrying a failed automatic migration.")
	flags.DurationVar(&o.Retention, "auto-trigger-retention", o.Retention,
		"How long to keep a finished automatic migration.")
}

// Validate returns every problem.
func (o *Options) Validate() []error {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	checkPatterns := func(flag string, patterns []string) {
		for _, pattern := range patterns {
			_, err := path.Match(pattern, "")
			check(err == nil && normalized(pattern) != "" && !strings.ContainsAny(normalized(pattern), "/ "),
				"%s: %q is not a pattern such as secrets or *.example.com", flag, pattern)
		}
	}
	checkPatterns("--auto-trigger-include", o.Include)
	checkPatterns("--auto-trigger-exclude", o.Exclude)
	check(len(o.Include) > 0, "--auto-trigger-include needs at least one pattern")
	check(o.Delay >= 0, "--auto-trigger-delay must not be negative, but is %s", o.Delay)
	check(o.PollPeriod >= time.Second, "--auto-trigger-poll-period must be at least 1s, not %s", o.PollPeriod)
	check(o.Backoff >= time.Second, "--auto-trigger-backoff must be at least 1s, not %s", o.Backoff)
	check(o.MaxBackoff >= o.Backoff,
		"--auto-trigger-max-backoff (%s) must not be shorter than --auto-trigger-backoff (%s)", o.MaxBackoff, o.Backoff)
	check(o.Retention >= 0, "--auto-trigger-retention must not be negative, but is %s", o.Retention)
	return problems
}

func (o *Options) selects(resource string) bool {
	matches := func(pattern string) bool {
		pattern = normalized(pattern)
		matched, _ := path.Match(pattern, resource) // Validate has refused bad patterns.
		// An EncryptionConfiguration writes the core group as "*.", and everything as "*.*".
		inCoreGroup, _ := path.Match(pattern, resource+".")
		return matched || (inCoreGroup && !strings.Contains(resource, "."))
	}
	return slices.ContainsFunc(o.Include, matches) && !slices.ContainsFunc(o.Exclude, matches)
}

func normalized(pattern string) string { return strings.ToLower(strings.TrimSpace(pattern)) }

// backoff returns the wait after a migration that was preceded by so many failures.
func (o *Options) backoff(failures int) time.Duration {
	wait := o.Backoff
	for ; failures > 0 && wait < o.MaxBackoff; failures-- {
		wait *= 2
	}
	return min(wait, o.MaxBackoff)
}
