// Package docs checks the manual without a server. test/integration/deploy runs its commands.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/svm-controller/svm-controller/internal/cli"
)

var (
	repository  = os.DirFS("../..")
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	link        = regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

// files returns the text of the files with one of these extensions, by path.
func files(t *testing.T, extensions ...string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, name):
			return fs.SkipDir
		case slices.Contains(extensions, path.Ext(name)):
			text, err := fs.ReadFile(repository, name)
			found[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

// expectTarget spells anchors as GitHub does.
func expectTarget(t *testing.T, from, target, anchor string) {
	t.Helper()
	if _, err := fs.Stat(repository, target); err != nil {
		t.Errorf("%s: %v", from, err)
		return
	}
	text, _ := fs.ReadFile(repository, target) // A folder has no anchor.
	anchors := sets.New("")
	for _, title := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(string(text), ""), -1) {
		anchors.Insert(strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	if !anchors.Has(anchor) {
		t.Errorf("%s: %s has no heading for #%s", from, target, anchor)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for name, text := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			switch {
			case match[1] == "":
				expectTarget(t, name, name, match[2])
			case !strings.Contains(match[1], "://"):
				expectTarget(t, name, path.Join(path.Dir(name), match[1]), match[2])
			}
		}
	}
	mention := regexp.MustCompile(`(docs/[\w/-]+\.md)(?:#([\w-]+))?`)
	for name, text := range files(t, ".go", ".yaml", ".yml", ".lua", ".txt", ".json") {
		for _, match := range mention.FindAllStringSubmatch(text, -1) {
			expectTarget(t, name, match[1], match[2])
		}
	}
}

func TestTheReadmeNamesEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for name := range pages {
		if strings.HasPrefix(name, "docs/") && !strings.Contains(pages["README.md"], "("+name+")") {
			t.Errorf("it has no link to %s", name)
		}
	}
}

// Flags are parsed before the help is shown, so one that a command lacks fails it.
func TestEveryCommandHasTheFlagsThatItIsShownWith(t *testing.T) {
	command := regexp.MustCompile(`kubectl svm ((?:[\w./=:@-]+ ?)+)`)
	for name, text := range files(t, ".md") {
		for _, match := range command.FindAllStringSubmatch(text, -1) {
			args := strings.Fields(match[1])
			if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
				continue
			}
			streams, _, _, errOut := genericiooptions.NewTestIOStreams()
			// If the last flag is shown without its value, it takes the first --help for one.
			line := slices.Concat([]string{"kubectl-svm"}, args, []string{"--help", "--help"})
			if cli.Run(t.Context(), line, cli.Environment{IOStreams: streams}) != 0 {
				t.Errorf("%s: %s: %s", name, match[0], errOut)
			}
		}
	}
}

func TestTheReferenceHasEveryMetric(t *testing.T) {
	metric := regexp.MustCompile("[\"`](svm_\\w+)[\"`]")
	names := func(text string) (found []string) {
		for _, match := range metric.FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		return found
	}
	declared := sets.New[string]()
	for name, text := range files(t, ".go") {
		if path.Dir(name) == "internal/controller/metrics" && !strings.HasSuffix(name, "_test.go") {
			declared.Insert(names(text)...)
		}
	}
	documented := sets.New(names(files(t, ".md")["docs/reference/metrics.md"])...)
	if differ := declared.SymmetricDifference(documented); differ.Len() > 0 || declared.Len() == 0 {
		t.Errorf("the code and the page differ in %v", sets.List(differ))
	}
}
