package cli

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spf13/pflag"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/command"
)

func fakeEnvironment() (env Environment, out, errOut *bytes.Buffer) {
	streams, _, out, errOut := genericiooptions.NewTestIOStreams()
	return Environment{IOStreams: streams, Getenv: func(string) string { return "" }}, out, errOut
}

func TestWrongUsageExitsWithTwoBeforeConnecting(t *testing.T) {
	absent := "--kubeconfig=" + filepath.Join(t.TempDir(), "absent")
	for line, want := range map[string]string{
		"migrat":                                           "Did you mean",
		"migrate":                                          "say what to migrate",
		"migrate secrets --all":                            "say what to migrate",
		"migrate secrets -o wide":                          "must be json or yaml",
		"migrate secrets --mutation=maybe":                 "must be Auto or Allow or Refuse",
		"migrate secrets --max-qps=-1":                     "cannot be negative",
		"migrate secrets --key=":                           "--key is empty",
		"migrate secrets --namespace=":                     "--namespace is empty",
		"migrate secrets --namespaces=A_b":                 "not the name of a namespace",
		"migrate secrets --suspend":                        "--suspend needs --submit",
		"migrate secrets --submit --resume=file":           "--resume has no effect on the controller",
		"verify secrets --key k --etcd-servers=":           "--etcd-servers is empty",
		"inspect --snapshot a --etcd-servers=":             "--etcd-servers is empty",
		"verify secrets --key aescbc:k --provider aesgcm":  "different providers",
		"migrate secrets --kms-key-id sha256:0123456789ab": "not its hash",
		"status extra":                                     "unknown command",
		"status":                                           "absent",
		"wait":                                             "requires at least 1 arg",
		"check":                                            "-f PATH",
		"inspect --encryption-config=a":                    "--etcd-servers or --snapshot",
		"inspect --snapshot nothing.db":                    "nothing.db: no such file",
		"inspect --snapshot .":                             "member/snap/db",
		"inspect --snapshot a --use-kms":                   "--use-kms needs",
		"inspect --snapshot a --encryption-config=":        "--encryption-config is empty",
		"verify secrets --key k --use-kms":                 "--use-kms needs",
		"check -f -":                                       "stdin: found no CustomResourceDefinition",
		"check -f nothing.yaml":                            "nothing.yaml",
	} {
		env, out, errOut := fakeEnvironment()
		code := Run(t.Context(), append([]string{"kubectl-svm", absent}, strings.Fields(line)...), env)
		if code != command.ExitUsage || out.Len() > 0 || !strings.Contains(errOut.String(), want) {
			t.Errorf("%s: exit code %d, stdout %q, stderr %q, want %q", line, code, out, errOut, want)
		}
	}
}

func TestRepeatedCommandIsQuotedAndHoldsNoToken(t *testing.T) {
	cmd, _, err := newRootCommand(Environment{}).Find([]string{"migrate"})
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.ParseFlags([]string{"secrets", "-n", "a,b", "--dry-run", "--key", "it's $new", "--token", "private"}); err != nil {
		t.Fatal(err)
	}
	const want = `kubectl svm migrate secrets --dry-run --key='it'\''s $new' --namespace=a --namespace=b --token="$TOKEN"`
	if got := cmdline.New(cmd).Line(cmdline.Repeat(cmd)...); got != want {
		t.Errorf("got %s", got)
	}
}

func TestHelpBeginsWithExamplesAndHasEveryFlag(t *testing.T) {
	for _, cmd := range newRootCommand(Environment{}).Commands() {
		env, out, _ := fakeEnvironment()
		code := Run(t.Context(), []string{"kubectl-svm", cmd.Name(), "--help"}, env)
		if code != command.ExitOK || !strings.HasPrefix(out.String(), cmd.Short+".\n\nExamples:\n  kubectl svm "+cmd.Name()) {
			t.Errorf("%s: exit code %d, and\n%s", cmd.Name(), code, out)
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !strings.Contains(out.String(), "--"+flag.Name+" ") {
				t.Errorf("the help of %s lacks --%s", cmd.Name(), flag.Name)
			}
		})
	}
}
