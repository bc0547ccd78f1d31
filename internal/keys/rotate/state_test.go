package rotate

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

const originalText = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc: {keys: [{name: old, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}
`

func testFiles(t *testing.T) [][]byte {
	next, err := keyfile.WithNewKey([]byte(originalText), keyfile.NewKey{Name: "new"})
	if err != nil {
		t.Fatal(err)
	}
	files, err := keyfile.Stages([]byte(originalText), next)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func stateText(t *testing.T, files int, fields string) []byte {
	texts, err := json.Marshal(testFiles(t)[:files])
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Appendf(nil, `{"id": "20260101-abc", "cluster": "uid", "files": %s, %s}`, texts, fields)
}

func TestFormat1(t *testing.T) {
	const inDeploy = `, "reloads": {"17.5": 2, "18": 0}`
	for _, c := range []struct {
		files, done         int
		reloads             string
		released, deploying fileIndex
	}{
		{files: 4, done: 0},
		{files: 4, done: 0, reloads: inDeploy, released: readingFile, deploying: readingFile},
		{files: 4, done: 1, released: readingFile},
		{files: 4, done: 1, reloads: inDeploy, released: writingFile, deploying: writingFile},
		{files: 4, done: 2, released: writingFile},
		{files: 4, done: 4, released: writingFile},
		{files: 4, done: 4, reloads: inDeploy, released: finalFile, deploying: finalFile},
		{files: 4, done: 5, released: finalFile},
		{files: 3, done: 4, released: writingFile},
		{files: 1, done: 2},
	} {
		s, err := decodeState(stateText(t, c.files, fmt.Sprintf(`"format": 1, "done": %d%s`, c.done, c.reloads)))
		if err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		if s.Released != c.released || s.Deploying != c.deploying || s.Cluster != "uid" {
			t.Errorf("%+v: released %d, deploying %d, cluster %s", c, s.Released, s.Deploying, s.Cluster)
		}
		if c.reloads != "" && (s.Sightings["17.5"] != sighting{Reloads: 2, File: c.deploying - 1} || s.Servers.Processes != 2) {
			t.Errorf("%+v: sightings %v, servers %v", c, s.Sightings, s.Servers)
		}
	}
}

func TestADamagedStateIsRefused(t *testing.T) {
	if _, err := decodeState(stateText(t, 4, `"format": 2, "released": 2, "deploying": 1`)); err != nil {
		t.Fatal(err)
	}
	for _, fields := range []string{
		`"format": 3`,
		`"format": 1, "done": 6`,
		`"format": 1, "done": -1`,
		`"format": 1, "files": []`,
		`"format": 1, "done": 4, "files": ["", "", "", "", "", ""]`,
		`"format": 2, "released": 4`,
		`"format": 2, "released": 1, "deploying": 2`,
		`"format": 2, "released": -1, "deploying": -1`,
		`"format": 2, "sightings": {"1": {"file": 3}}`,
		`"format": 2, "id": "../x"`,
		`"format": 2, "archive": "x/../../y"`,
		`"format": 2, "abandoned": {"archive": "x/../../y"}`,
		`"format": 2, "files": ["e30="]`,
		`"format": "2"`,
	} {
		if _, err := decodeState(stateText(t, 4, fields)); err == nil {
			t.Errorf("%s was accepted", fields)
		}
	}
}
