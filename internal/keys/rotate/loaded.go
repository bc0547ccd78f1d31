package rotate

import (
	"maps"
	"slices"
	"strconv"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// sighting is the file that a process had after so many reloads. Before Kubernetes 1.34 a server shows no
// hash, so one that restarts or reloads in a deploy is taken to have that file, until it does so again.
type sighting struct {
	Reloads int       `json:"reloads"`
	File    fileIndex `json:"file"`
}

// sightings are by processID.
type sightings map[string]sighting

// processID is the start time, as format 1 has it too.
func processID(server apiservers.Server) string {
	return strconv.FormatFloat(server.Started, 'f', -1, 64)
}

// fileOf is unknownFile for a server that has restarted or reloaded since it was sighted.
func (s sightings) fileOf(server apiservers.Server) fileIndex {
	seen, found := s[processID(server)]
	if !found || seen.Reloads != server.Reloads {
		return unknownFile
	}
	return seen.File
}

// unaccounted names the servers that show no hash, and have restarted or reloaded outside a deploy. They may have any file.
func (s sightings) unaccounted(servers []apiservers.Server) (names []string) {
	for _, server := range servers {
		if server.ConfigHash == "" && s.fileOf(server) == unknownFile {
			names = append(names, server.Name())
		}
	}
	return names
}

// beforeDeploy marks every server as it is now, so that only a later restart or reload counts.
func (s sightings) beforeDeploy(servers []apiservers.Server) sightings {
	marked := sightings{}
	maps.Copy(marked, s)
	for _, server := range servers {
		marked[processID(server)] = sighting{Reloads: server.Reloads, File: s.fileOf(server)}
	}
	return marked
}

// afterDeploy credits a file to the servers that have reloaded and, with restarts, to new processes.
// A restart counts only for the run that deployed: between two runs, anything may have caused it.
func (s sightings) afterDeploy(servers []apiservers.Server, file fileIndex, restarts bool) sightings {
	credited := sightings{}
	maps.Copy(credited, s)
	for _, server := range servers {
		seen, found := s[processID(server)]
		reloaded := found && server.Reloads > seen.Reloads
		restarted := !found && restarts
		if reloaded || restarted {
			credited[processID(server)] = sighting{Reloads: server.Reloads, File: file}
		}
	}
	return credited
}

// stageFiles are the parsed files of a rotation, by fileIndex.
type stageFiles []*keyconfig.Config

func (files stageFiles) withHash(hash string) fileIndex {
	at := slices.IndexFunc(files, func(file *keyconfig.Config) bool { return file.HasHash(hash) })
	if at < 0 {
		return foreignFile
	}
	return fileIndex(at)
}

// withoutHash returns the file of a server that shows no hash: the one that it was sighted with,
// unless the keys that it has written with its present file show otherwise.
func (files stageFiles) withoutHash(sighted, released fileIndex, written []keyconfig.Key) fileIndex {
	if _, found := keyconfig.ForeignKey(written, files[originalFile], files[writingFile]); found {
		return foreignFile
	}
	oldKeys := writeKeys(files[readingFile])
	newKeys := writeKeys(files[writingFile])
	var wroteOld, wroteNew bool
	for _, key := range written {
		isOld := slices.ContainsFunc(oldKeys, key.MayBe)
		isNew := slices.ContainsFunc(newKeys, key.MayBe)
		switch {
		case isOld && !isNew:
			wroteOld = true
		case isNew && !isOld:
			wroteNew = true
		}
	}
	switch {
	case wroteOld && sighted != readingFile:
		return originalFile // It may have the reading file, but nothing shows that.
	case wroteNew && sighted < writingFile && released < finalFile:
		return writingFile
	}
	return sighted
}

// writeKeys includes identity.
func writeKeys(file *keyconfig.Config) (keys []keyconfig.Key) {
	for _, entry := range file.Entries {
		key, _ := file.WriteKey(entry)
		keys = append(keys, key)
	}
	return keys
}
