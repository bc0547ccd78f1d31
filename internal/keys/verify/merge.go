package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/safefile"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// mergeRounds allows for adding the keys, and then for putting two secrets of one name in order.
const mergeRounds = 2

// merge adds the keys that the first file lacks, and reads everything again with the result.
func (in *inspector) merge(ctx context.Context, read reading) (reading, error) {
	sources := in.Files
	if in.MergedPath != "" {
		sources = slices.Concat(in.Files, in.Beside)
	}
	isSource := func(name string) bool {
		return slices.ContainsFunc(sources, func(file KeyFile) bool { return file.Name == name })
	}
	texts := [][]byte{in.Files[0].Text}
	for _, file := range sources {
		texts = append(texts, file.Text)
	}
	newName := keyfile.NewKeyName(keyfile.NewID(in.Clock.Now()))
	for range mergeRounds {
		needs := read.needs(isSource)
		if len(needs) == 0 {
			break
		}
		text, err := keyfile.Merge(texts, needs, newName)
		if err != nil {
			return reading{}, verdict.InputError{Err: fmt.Errorf("%s cannot be merged with the other files: %w", in.Files[0].Name, err)}
		}
		merged, err := keyfile.Parse(text)
		if err != nil {
			return reading{}, err
		}
		texts[0] = text
		read, err = in.read(ctx, in.connected(ctx, merged, true))
		if err != nil {
			return reading{}, err
		}
	}
	if in.MergedPath == "" {
		return read, nil
	}
	if err := safefile.Write(in.MergedPath, texts[0], safefile.Options{}); err != nil {
		return reading{}, verdict.InputError{Err: err}
	}
	return read, nil
}

// needs returns the changes that would let the file read more, with keys from itself or from the files that may be used.
func (r reading) needs(mayUse func(file string) bool) (needs []keyfile.Need) {
	for _, set := range r.Sets {
		lacksKey := set.State == etcd.MissingKey || set.State == etcd.WrongKey
		available := !set.Undecryptable && (set.Found.In == "" || mayUse(set.Found.In))
		// A KMS provider can be added unseen. A secret that was not tried is a blanked one.
		usable := !set.Found.Untried || set.Key.Provider == keyconfig.KMS && set.State == etcd.MissingKey
		if !lacksKey || !available || !usable || set.Resource.Empty() {
			continue
		}
		need := keyfile.Need{Resource: set.Resource, Key: set.Key, SecretHash: set.Found.SecretHash}
		need.Key.IDHash = ""
		if assurance.Shadowed(set.Class, r.file) {
			need.First = len(r.contested(set.Class)) == 0
			if !need.First && !r.file.WriteKeyIsAmbiguous(set.Resource) {
				continue // Only a rewrite of the contested values gets further.
			}
		}
		needs = append(needs, need)
	}
	return needs
}

// contested returns the values that would become unreadable if the secret of some shadowed ones came first.
func (r reading) contested(shadowed etcd.Class) []etcd.ValueSet {
	return slices.DeleteFunc(slices.Clone(r.Sets), func(set etcd.ValueSet) bool {
		sameRule := r.file.EntryOf(set.Resource) == r.file.EntryOf(shadowed.Resource)
		return !set.Contested || set.Key != shadowed.Key || !sameRule
	})
}

// rewriteFirst is empty while the name in question is still that of the write key, since a write would then change nothing.
func (r reading) rewriteFirst() (objects []StoredObject) {
	for _, shadowed := range r.Sets {
		if r.file == nil || !assurance.Shadowed(shadowed.Class, r.file) || r.file.WriteKeyIsAmbiguous(shadowed.Resource) {
			continue
		}
		for _, set := range r.contested(shadowed.Class) {
			objects = append(objects, objectsOf(set, r.Prefix)...)
		}
	}
	slices.SortFunc(objects, func(a, b StoredObject) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(objects)
}

// StoredObject is one value, as etcd and as the API name it.
type StoredObject struct {
	// Key is the whole etcd key, and Path the part after the prefix.
	Key, Path string
	Resource  schema.GroupResource
	Name      cache.ObjectName
}

func objectsOf(set etcd.ValueSet, prefix string) (objects []StoredObject) {
	layout := etcd.NewLayout()
	for _, key := range set.Paths {
		path := strings.TrimPrefix(key, prefix)
		objects = append(objects, StoredObject{Key: key, Path: path, Resource: set.Resource, Name: layout.NameOf(path)})
	}
	return objects
}
