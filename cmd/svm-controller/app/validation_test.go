package app

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func parsed(t *testing.T, args string) *options {
	t.Helper()
	o := newOptions()
	flags := pflag.NewFlagSet(program, pflag.ContinueOnError)
	for _, section := range o.flags().FlagSets {
		flags.AddFlagSet(section)
	}
	if err := flags.Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestValidOptions(t *testing.T) {
	for _, args := range []string{
		"",
		"--controllers=auto-trigger-controller",
		"--controllers=*,-migration-controller,legacy-api-controller",
		"--list-window=0 --settle-period=0 --monitor-grace-period=0",
		"--leader-elect=false --leader-elect-renew-deadline=1s",
	} {
		if err := parsed(t, args).validate(); err != nil {
			t.Errorf("%q: %v", args, err)
		}
	}
}

func TestEachInvalidOptionIsNamedAloneAndAmongOthers(t *testing.T) {
	invalid := []string{
		"--controllers=migration",
		"--backup-namespace=Not_A_Name",
		"--default-min-assurance=verified",
		"--default-mutation=Never",
		"--kube-api-qps=0",
		"--kube-api-burst=0",
		"--concurrent-migration-syncs=0",
		"--max-in-flight=0",
		"--list-window=-1",
		"--monitor-grace-period=-1s",
		"--monitor-sync-timeout=0",
		"--retry-timeout=0",
		"--settle-period=-1s",
		"--etcd-quota-bytes=-1",
		"--leader-elect-resource-lock=configmaps",
		"--leader-elect-renew-deadline=2200ms",
		"--auto-trigger-poll-period=10ms",
		"--auto-trigger-delay=-1s",
		"--api-discovery-period=0",
		"--references-backoff=0",
		"--logging-format=xml",
	}
	together := parsed(t, strings.Join(invalid, " ")).validate()
	for _, arg := range invalid {
		flag, _, _ := strings.Cut(arg, "=")
		if alone := parsed(t, arg).validate(); !strings.Contains(fmt.Sprint(alone), flag) {
			t.Errorf("%s gives %v", arg, alone)
		}
		if !strings.Contains(fmt.Sprint(together), flag) {
			t.Errorf("%s is hidden by other problems: %v", arg, together)
		}
	}
}

func TestSomeControllerMustRun(t *testing.T) {
	err := parsed(t, "--controllers=*,-migration-controller,-crd-condition-controller,-staleness-controller").validate()
	if !strings.Contains(fmt.Sprint(err), "leaves nothing to run") {
		t.Errorf("got %v", err)
	}
}
