package gcmonitor

import (
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// No uid, resourceVersion or field manager can hold this byte. Some names can, so a key is found from the end.
const separator = "\x00"

// Object is what a monitor keeps of one object: 32 bytes, and its key, uid and
// resourceVersion in one string. Annotations, which can hold a Secret's
// contents, enter only the digest.
type Object struct {
	identity string
	owners   unique.Handle[string]
	digest   uint64
}

// Owner is one managedFields entry, without its fields.
type Owner struct {
	Manager    string
	APIVersion string
}

// NewObject returns what a monitor would keep of an object.
func NewObject(meta *metav1.ObjectMeta) Object {
	key := meta.Name
	if meta.Namespace != "" {
		key = meta.Namespace + "/" + key
	}
	var owners []string
	for _, entry := range meta.ManagedFields {
		owners = append(owners, entry.Manager, entry.APIVersion)
	}
	return Object{
		identity: key + separator + string(meta.UID) + separator + meta.ResourceVersion,
		owners:   unique.Make(strings.Join(owners, separator)),
		digest:   digest(meta),
	}
}

// Key returns "namespace/name", or the name alone. Snapshots are sorted by it.
func (o Object) Key() string {
	return o.identity[:strings.LastIndex(o.identity[:strings.LastIndex(o.identity, separator)], separator)]
}

// NamespacedName returns the object's namespace, if it has one, and its name.
func (o Object) NamespacedName() types.NamespacedName {
	if namespace, name, ok := strings.Cut(o.Key(), "/"); ok {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Name: o.Key()}
}

// UID returns the object's uid.
func (o Object) UID() types.UID {
	return types.UID(o.identity[len(o.Key())+1 : strings.LastIndex(o.identity, separator)])
}

// ResourceVersion is empty for an object that the API server named but could not read.
func (o Object) ResourceVersion() string {
	return o.identity[strings.LastIndex(o.identity, separator)+1:]
}

// Owners returns the object's managedFields entries.
func (o Object) Owners() []Owner {
	var owners []Owner
	for pair := range slices.Chunk(strings.Split(o.owners.Value(), separator), 2) {
		if len(pair) == 2 {
			owners = append(owners, Owner{Manager: pair[0], APIVersion: pair[1]})
		}
	}
	return owners
}

// SameMetadata reports whether the generation, labels, annotations, finalizers and owner references are the same.
func (o Object) SameMetadata(other Object) bool { return o.digest == other.digest }

func digest(meta *metav1.ObjectMeta) uint64 {
	hash := fnv.New64a()
	add := func(values ...string) {
		for _, value := range values {
			_, _ = hash.Write([]byte(value))
			_, _ = hash.Write([]byte(separator))
		}
	}
	add(strconv.FormatInt(meta.Generation, 10))
	for _, values := range []map[string]string{meta.Labels, meta.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			add(key, values[key])
		}
		add("")
	}
	add(meta.Finalizers...)
	for _, reference := range meta.OwnerReferences {
		add(string(reference.UID))
	}
	return hash.Sum64()
}
