package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

func inRepo(t *testing.T, path string) string {
	path, err := harness.RepoPath(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// runAction returns the step's summary and outputs too.
func (a app) runAction(paths, flags string) (_ harness.Result, summary, outputs string) {
	plugin, err := a.PluginCommand(a.Config)
	a.Must(err)
	summaryFile, outputFile := a.WriteFile("summary-*", nil), a.WriteFile("output-*", nil)
	cmd := exec.Command(inRepo(a.t, "deploy/action/check.sh"), plugin.Path)
	cmd.Dir, cmd.Env = a.Dir, append(plugin.Env, "SVM_PATHS="+paths, "SVM_FLAGS="+flags, "GITHUB_STEP_SUMMARY="+summaryFile, "GITHUB_OUTPUT="+outputFile,
		"PATH="+filepath.Dir(harness.Tool(a.t, "jq", "jq"))+":"+os.Getenv("PATH"))
	result := a.Wait(a.Adopt(a.StartProcess("action", cmd)))
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		if command, _, _ := strings.Cut(line, " "); command != "::error" && command != "::warning" && command != "::notice" {
			a.t.Errorf("the log has a line that is no annotation: %q", line)
		}
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		a.Must(err)
		return string(text)
	}
	return result, read(summaryFile), read(outputFile)
}

func TestActionAnnotatesAndSumsUp(t *testing.T) {
	a := newApp(t)
	const field = "x\n\n::set-output name=verdict::Fine <img src=x> 100%"
	live := a.crd("v1*")
	specOf(live, 0)[field] = schema{Type: "string"}
	a.install(serverSide, live)
	a.apply("v1", "one", asJSON(a, map[string]string{field: "value"}))
	path := a.namespace + ` a,b: "$(c)".yaml`
	a.Must(os.WriteFile(filepath.Join(a.Dir, path), []byte("{apiVersion: v1, kind: Namespace}\n---\n"+a.asYAML(a.crd("v1*"))), 0o600))

	result, summary, outputs := a.runAction(path+"\r\n\n", "")
	expect(t, result, failed, "::error file="+a.namespace+` a%2Cb%3A "$(c)".yaml,line=3,title=`+a.widgets.Name()+" is Unsafe::spec.x", "100%25", a.namespace+"/one")
	if !strings.Contains(summary, "&lt;img src=x&gt;") || strings.Contains(summary, "<img") || strings.Contains(summary, "\n\n") || outputs != "verdict=Unsafe\n" {
		t.Errorf("the outputs are %q, and the summary is\n%s", outputs, summary)
	}
	result, _, _ = a.runAction(path, "--allow-unsafe\n")
	expect(t, result, done, "::warning file=")

	result, summary, outputs = a.runAction(a.file(live), "")
	if expect(t, result, done); result.Stdout != "" || !strings.Contains(summary, "CRDs: Fine") || outputs != "verdict=Fine\n" {
		t.Errorf("%s%s%s", result, summary, outputs)
	}
	broken := filepath.Base(a.WriteFile("broken-*.yaml", []byte("kind: CustomResourceDefinition\nspec: [\n")))
	result, summary, outputs = a.runAction(broken, "")
	if expect(t, result, badInput, "::error file="+broken+",line="); !strings.Contains(summary, "could not be checked") || outputs != "verdict=Error\n" {
		t.Errorf("%s%s", summary, outputs)
	}
}

// actionlint reads an action's own file when a workflow uses it by its path.
func TestActionPassesActionlint(t *testing.T) {
	t.Parallel()
	project := t.TempDir()
	for to, from := range map[string]string{"action.yml": "action.yml", ".github/workflows/example.yaml": "deploy/examples/check-crds.yaml", ".github/workflows/ci.yaml": ".github/workflows/ci.yaml", ".git/HEAD": "LICENSE"} {
		text, err := os.ReadFile(inRepo(t, from))
		if to = filepath.Join(project, to); err == nil {
			err = os.MkdirAll(filepath.Dir(to), 0o700)
		}
		if err == nil {
			err = os.WriteFile(to, []byte(strings.ReplaceAll(string(text), "svm-controller/svm-controller@main", "./")), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	shellcheck := harness.Tool(t, "shellcheck", "shellcheck=0.11.0")
	for _, cmd := range []*exec.Cmd{
		exec.Command(harness.Tool(t, "actionlint", "actionlint=1.7.12"), "-shellcheck", shellcheck),
		exec.Command(shellcheck, inRepo(t, "deploy/action/check.sh")),
	} {
		cmd.Dir = project
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, output)
		}
	}
}
