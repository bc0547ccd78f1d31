package cmdline

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// parsed returns a command of a small plugin, after it has read args.
func parsed(t *testing.T, args ...string) *cobra.Command {
	t.Helper()
	root := &cobra.Command{Use: "kubectl-svm"}
	root.PersistentFlags().String("context", "", "")
	root.PersistentFlags().String("token", "", "")
	root.PersistentFlags().StringArray("as-group", nil, "")
	check := &cobra.Command{Use: "check"}
	check.Flags().StringSliceP("filename", "f", nil, "")
	check.Flags().StringSlice("etcd-servers", nil, "")
	check.Flags().String("key", "", "")
	check.Flags().Bool("dry-run", false, "")
	root.AddCommand(check, &cobra.Command{Use: "wait"})
	cmd, rest, err := root.Find(args)
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}

func TestLineCarriesTheFlagsThatTheCommandTakes(t *testing.T) {
	cmd := parsed(t, "check", "x", "--context=prod", "--token=private", "--as-group=a,b", "--etcd-servers=http://a,http://b", "--dry-run", "--key", "it's $new")
	const connection = ` --as-group=a,b --context=prod --token="$TOKEN"`
	const etcd = " --etcd-servers=http://a --etcd-servers=http://b"
	for want, args := range map[string][]string{
		"kubectl svm wait one" + connection:                                      {"wait", "one"},
		"kubectl svm check -f crds" + etcd + connection:                          {"check", "-f", "crds"},
		"kubectl svm check --submit" + connection:                                {"check", "--submit"},
		"kubectl svm check --etcd-servers URL" + connection:                      {"check", "--etcd-servers", "URL"},
		"kubectl get crd" + connection:                                           {Kubectl, "get", "crd"},
		`kubectl svm check x --dry-run --key='it'\''s $new'` + etcd + connection: Repeat(cmd),
	} {
		if got := New(cmd).Line(args...); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if got := (Builder{}).InContext("eu west").Line("status"); got != "kubectl svm status --context='eu west'" {
		t.Errorf("in a context: %s", got)
	}
}

func TestPastedLineGivesTheSameValues(t *testing.T) {
	for _, value := range []string{"a,b.yaml", `say "x"`, "it's", "$(false) `false`", "two words", "~", "=x", "--key=x", "*", "line\nbreak", "\x1b[2J\\", "größe", "\xff"} {
		line := New(parsed(t, "check", "--context", value)).Line("check", "-f", value, "--filename="+value, "--key="+value)
		if safetext.Line(line) != line {
			t.Errorf("%q is not printable", line)
		}
		output, err := exec.Command("bash", "-c", `kubectl() { shift; printf '%s\0' "$@"; }; `+line).Output()
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		flags := parsed(t, strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00")...).Flags()
		files, err := flags.GetStringSlice("filename")
		got := append(files, flags.Lookup("key").Value.String(), flags.Lookup("context").Value.String())
		if err != nil || !slices.Equal(got, []string{value, value, value, value}) {
			t.Errorf("%s gave %q, %v", line, got, err)
		}
	}
}
