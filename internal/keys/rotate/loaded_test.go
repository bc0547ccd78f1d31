package rotate

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestAServersWritesOutweighItsSighting(t *testing.T) {
	files := (&state{Files: testFiles(t)}).parsed()
	for _, c := range []struct {
		sighted, released fileIndex
		wrote             []string
		want              fileIndex
	}{
		{sighted: readingFile, released: readingFile, wrote: []string{"old"}, want: readingFile},
		{sighted: writingFile, released: writingFile, want: writingFile},
		{sighted: writingFile, released: writingFile, wrote: []string{"old"}, want: originalFile},
		{sighted: finalFile, released: finalFile, wrote: []string{"new"}, want: finalFile},
		{sighted: unknownFile, released: writingFile, want: unknownFile},
		{sighted: unknownFile, released: writingFile, wrote: []string{"new"}, want: writingFile},
		{sighted: unknownFile, released: finalFile, wrote: []string{"new"}, want: unknownFile},
		{sighted: unknownFile, released: writingFile, wrote: []string{"new", "old"}, want: originalFile},
		{sighted: writingFile, released: writingFile, wrote: []string{"third"}, want: foreignFile},
	} {
		var written []keyconfig.Key
		for _, name := range c.wrote {
			written = append(written, keyconfig.Key{Provider: keyconfig.AESCBC, Name: name})
		}
		if got := files.withoutHash(c.sighted, c.released, written); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOnlyARestartOrAReloadInADeployCounts(t *testing.T) {
	process := func(started float64, reloads int) apiservers.Server {
		return apiservers.Server{Metrics: apiservers.Metrics{Started: started, Reloads: reloads}}
	}
	before := sightings{"1": {File: readingFile}}.beforeDeploy([]apiservers.Server{process(1, 0), process(2, 4)})
	for name, c := range map[string]struct {
		server   apiservers.Server
		restarts bool
		want     fileIndex
	}{
		"untouched":                  {process(1, 0), true, readingFile},
		"untouched, and never known": {process(2, 4), true, unknownFile},
		"reloaded":                   {process(1, 1), false, writingFile},
		"restarted":                  {process(3, 0), true, writingFile},
		"restarted between two runs": {process(3, 0), false, unknownFile},
	} {
		after := before.afterDeploy([]apiservers.Server{c.server}, writingFile, c.restarts)
		if got := after.fileOf(c.server); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
