package harness

import (
	"os"
	"regexp"
	"testing"
)

// CodeBlocks returns the fenced blocks in one language from a page of the docs, so that a test can run them as printed.
// page is relative to the repository. A page without such a block fails the test.
func CodeBlocks(tb testing.TB, page, language string) (blocks []string) {
	tb.Helper()
	path, err := RepoPath(page)
	if err != nil {
		tb.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	fenced := regexp.MustCompile("(?ms)^```" + regexp.QuoteMeta(language) + "\n(.*?)^```$")
	for _, match := range fenced.FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		tb.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}
