package verdict_test

import (
	"encoding/json"
	"slices"

	"github.com/svm-controller/svm-controller/test/harness"
)

const withCurrent, withEtcd = "check --current", "check --etcd-servers"

const couldNotTell = 3

// answer is the documented output of verify, check or inspect.
type answer struct {
	Verdict string
	Reasons []string
	Keys    keysThatCanGo

	question string
	result   harness.Result
}

type keysThatCanGo struct {
	CanGo      []struct{ Provider, Name string }
	ComparedBy string
}

func (a answer) yes() bool { return a.result.ExitCode == 0 }

func (a answer) letsGo(k key) bool {
	return slices.Contains(a.Keys.CanGo, struct{ Provider, Name string }{k.provider, k.name})
}

func (c *cluster) ask(question string, args ...string) answer {
	if c.newKey.provider == kms && (question != "verify" || c.etcd) {
		args = append(args, "--use-kms")
	}
	a := answer{question: question, result: c.PluginAs(c.operator, append(args, "-o", "json")...)}
	_ = json.Unmarshal([]byte(a.result.Stdout), &a)                 // inspect's keys are a list.
	if a.result.ExitCode == couldNotTell && a.result.Stdout == "" { // As when a slip has left a server unable to read the Leases.
		a.Verdict, a.Reasons = "Unknown", []string{a.result.Stderr}
	}
	if a.Verdict == "" || a.yes() != (a.Verdict == "Safe" || a.Verdict == "Readable") {
		c.t.Fatalf("%s gave no verdict: %s", question, a.result)
	}
	return a
}

// askAboutFiles gives, for each question, the answer about a file that is refused, if there is one.
func (c *cluster) askAboutFiles(files []file, questions func(path string) []answer) (answers []answer) {
	for i, f := range files {
		if i == 0 {
			answers = questions(c.saved(f))
		} else if f.text(false) != files[0].text(false) {
			for n, a := range questions(c.saved(f)) {
				if !a.yes() {
					answers[n] = a
				}
			}
		}
	}
	return answers
}

func (c *cluster) saved(f file) string { return c.WriteFile("file-*.yaml", []byte(f.text(false))) }

// checks takes the operator's copy for the current file, whatever the servers run.
func (c *cluster) checks(path string) []answer {
	return []answer{
		c.ask(withCurrent, "check", "--encryption-config", path, "--current", c.saved(c.copy)),
		c.ask(withEtcd, append([]string{"check", "--encryption-config", path}, c.EtcdFlags()...)...),
	}
}

func (c *cluster) offlineChecks(path string) []answer {
	snapshot := c.SaveSnapshot()
	return []answer{
		c.ask("check --snapshot", "check", "--encryption-config", path, "--snapshot", snapshot),
		c.ask("inspect --snapshot", "inspect", "--encryption-config", path, "--snapshot", snapshot),
	}
}
