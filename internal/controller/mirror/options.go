package mirror

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Options configure the controllers of both APIs.
type Options struct {
	DiscoveryPeriod time.Duration
	// Mutation is the policy of the migrations that they create.
	Mutation svmv1.MutationPolicy
}

// NewOptions returns the defaults.
func NewOptions() *Options { return &Options{DiscoveryPeriod: time.Minute} }

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.DiscoveryPeriod, "api-discovery-period", o.DiscoveryPeriod,
		"The longest that "+BuiltinName+" and "+LegacyName+" wait before they look again for an API that is not served yet.")
}

// Validate returns every problem.
func (o *Options) Validate() []error {
	if o.DiscoveryPeriod <= 0 {
		return []error{fmt.Errorf("--api-discovery-period must be positive, not %s", o.DiscoveryPeriod)}
	}
	return nil
}
