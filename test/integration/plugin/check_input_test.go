package plugin

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestCheckRefusesAFlatListOfManyNodes(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	expect(t, h.Plugin("check", "-f", h.WriteFile("list-*.yaml", []byte(strings.Repeat("- a\n", 4<<20)))), 2, "nodes")
}

func TestCheckStopsAtASignalWhileItReads(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	cmd, err := h.PluginCommand(h.Config, "check", "-f", "-")
	h.Must(err)
	stdin, feed, err := os.Pipe()
	h.Must(err)
	defer feed.Close()
	cmd.Stdin = stdin
	plugin := h.Adopt(h.StartProcess("kubectl-svm", cmd))
	h.Must(stdin.Close())
	// This is more than a pipe holds, so it returns only once the plugin is reading.
	_, err = feed.WriteString(strings.Repeat("\n", 4<<20))
	h.Must(err)
	h.Must(plugin.Signal(syscall.SIGTERM))
	expect(t, h.Wait(plugin), 130)
}
