// Command bench measures the controller against other ways to migrate. docs/develop/benchmark.md has the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

type options struct {
	cases              []string
	rounds, slowRounds int
	scale              float64
	controllerFlags    []string
	profileDir         string
	resultsFile        string
	reportOnly         bool
	publish            bool
}

func main() {
	var o options
	pflag.StringSliceVar(&o.cases, "cases", caseNames(), "the cases to run")
	pflag.IntVar(&o.rounds, "rounds", 3, "rounds of each measurement")
	pflag.IntVar(&o.slowRounds, "slow-rounds", 1, "rounds of the measurements that take minutes; 0 leaves out the slow baselines")
	pflag.Float64Var(&o.scale, "scale", 1, "multiplies every number of objects")
	pflag.StringArrayVar(&o.controllerFlags, "controller-flag", nil, "a flag to add to the controller's defaults, for experiments")
	pflag.StringVar(&o.profileDir, "profile", "", "a folder for the API server's CPU profile and request counts of each run")
	pflag.StringVar(&o.resultsFile, "results", "bin/bench-results.json", "where the latest result of each case is kept")
	pflag.BoolVar(&o.reportOnly, "report-only", false, "run nothing, and report the kept results")
	pflag.BoolVar(&o.publish, "publish", false, "write the kept results to docs/develop/benchmark.md and docs/develop/benchmark.svg")
	pflag.Parse()
	if err := o.validate(pflag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) validate(args []string) error {
	var problems []error
	for _, name := range o.cases {
		if !slices.Contains(caseNames(), name) {
			problems = append(problems, fmt.Errorf("there is no case %q; there are %s", name, strings.Join(caseNames(), ", ")))
		}
	}
	if o.rounds < 1 || o.slowRounds < 0 || !(o.scale > 0) {
		problems = append(problems, errors.New("--rounds and --scale must be positive, and --slow-rounds not negative"))
	}
	if len(args) > 0 {
		problems = append(problems, fmt.Errorf("unexpected argument %q; select cases with --cases", args[0]))
	}
	return errors.Join(problems...)
}

// run carries on after a case fails, and saves after each one, because every case costs minutes.
func run(ctx context.Context, o options, out, log io.Writer) error {
	kept, err := loadResults(o.resultsFile)
	if err != nil {
		return err
	}
	var failures []error
	for _, c := range allCases() {
		if o.reportOnly || !slices.Contains(o.cases, c.name) || ctx.Err() != nil {
			continue
		}
		fmt.Fprintf(log, "== %s\n", c.name)
		begin := time.Now()
		b := &bench{options: o, name: c.name, log: log}
		result, err := b.runCase(ctx, c)
		fmt.Fprintf(log, "   the case took %s\n", time.Since(begin).Round(time.Second))
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
			delete(kept, c.name) // An earlier figure must not pass for this run's.
		} else {
			kept[c.name] = result
		}
		if err := kept.save(o.resultsFile); err != nil {
			return err
		}
	}
	failures = append(failures, kept.print(out), ctx.Err())
	if err := errors.Join(failures...); err != nil || !o.publish {
		return err
	}
	return kept.publish()
}
