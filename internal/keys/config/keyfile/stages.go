package keyfile

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Unencrypted is the first file of a cluster that has none. It changes nothing, so servers can get it in any order.
const Unencrypted = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - identity: {}
`

// Stages returns the files that take the API servers from one file to another, such that servers
// on neighbouring files read each other's writes:
//
//  0. current.
//  1. A file that writes as current does, and reads what next writes.
//  2. A file that writes as next does, and reads all that current reads. The objects are migrated under it.
//  3. next, unless it can serve as the file before.
//
// Where current can serve as the first or both of the files in between, it is repeated.
func Stages(current, next []byte) ([][]byte, error) {
	from, err := loadableSource(current)
	if err != nil {
		return nil, err
	}
	to, err := loadableSource(next)
	if err != nil {
		return nil, err
	}
	c := change{from: from, to: to, entries: to.JointEntries(from.Config)}
	if err := c.checkNames(); err != nil {
		return nil, err
	}
	gains, loses, writesOther := c.lacks(from, to), c.lacks(to, from), c.writesOther()
	reading, writing := current, next
	var readingErr, writingErr error
	if gains && writesOther {
		reading, readingErr = compose("A stage of kubectl svm rotate: the old keys write, and the new ones read.", c.entries, c.writtenAs(from))
	}
	switch {
	case loses && (gains || writesOther):
		writing, writingErr = compose("A stage of kubectl svm rotate: the new keys write, and the old ones read.", c.entries, c.writtenAs(to))
	case loses:
		writing = current
	}
	if err := errors.Join(readingErr, writingErr); errors.Is(err, ErrKMSInTwoRules) {
		return nil, fmt.Errorf("on the way from one file to the other, %w. "+
			"Go by way of a file that has those resources under a local key, such as secretbox", ErrKMSInTwoRules)
	} else if err != nil {
		return nil, err
	}
	files := [][]byte{current, reading, writing}
	if loses {
		files = append(files, next)
	}
	return files, c.checkNeighbours(files)
}

// change is from one file to another.
type change struct {
	from, to source
	entries  []schema.GroupResource
}

// lacks reports whether a file is without some key that the other has for an entry.
func (c change) lacks(file, other source) bool {
	return slices.ContainsFunc(c.entries, func(entry schema.GroupResource) bool {
		return slices.ContainsFunc(other.readers(entry), func(key provider) bool { return !key.in(file.readers(entry)) })
	})
}

func (c change) writesOther() bool {
	return slices.ContainsFunc(c.entries, func(entry schema.GroupResource) bool {
		return !c.from.readers(entry)[0].same(c.to.readers(entry)[0])
	})
}

// writtenAs gives each entry the keys of both files, behind the write key of one. The others keep
// their present order, which decides between two aescbc secrets of one name.
func (c change) writtenAs(writer source) func(schema.GroupResource) []provider {
	newest := c.to.all()
	return func(entry schema.GroupResource) []provider {
		keys := union(writer.readers(entry)[:1], c.from.readers(entry), c.to.readers(entry))
		for i, key := range keys {
			if at := slices.IndexFunc(newest, key.same); at >= 0 { // A KMS provider may have a new endpoint or timeout.
				keys[i] = newest[at]
			}
		}
		return keys
	}
}

// checkNames refuses a new key under an old name. A stored value has only the name, so no count could tell the two apart.
func (c change) checkNames() error {
	for _, entry := range c.entries {
		old := c.from.readers(entry)
		for _, key := range c.to.readers(entry) {
			if !key.in(old) && slices.ContainsFunc(old, func(other provider) bool { return other.Key == key.Key }) {
				return fmt.Errorf("the two files have different keys under the name %s: give the new one a name of its own", key.Key)
			}
		}
	}
	return nil
}

// checkNeighbours reads the files back, since an aescbc key can take another's values for its own.
func (c change) checkNeighbours(texts [][]byte) error {
	var files []*keyconfig.Config
	for _, text := range texts {
		file, err := Parse(text)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	for i, file := range files[1:] {
		for _, entry := range c.entries {
			for _, loss := range []keyconfig.Loss{file.LosesWritesOf(files[i], entry), files[i].LosesWritesOf(file, entry)} {
				if loss != "" && loss != keyconfig.OtherPlugin {
					return fmt.Errorf("during a deploy, an API server could not read the %s that another writes, since its file %s. "+
						"Make a key with a new name the write key", keyconfig.EntryName(entry), loss)
				}
			}
		}
	}
	return nil
}
