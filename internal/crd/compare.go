package crd

import (
	"reflect"
	"slices"
)

// Comparison says how a CRD that is about to be applied differs from the one in the cluster. It judges nothing.
type Comparison struct {
	Live, Next *Definition
	// Shared has the versions of both. RemovedStored has those that status.storedVersions lists, and Next lacks.
	Shared, RemovedStored []string
	// StorageRemoved means that Next lacks the version in which Live stores objects.
	StorageRemoved, WebhookRemoved bool
	// Schemas has the changes that existing objects or their writers will meet.
	Schemas []SchemaChange
}

// SchemaChange says that objects go from the schema of Live's version From to another, that of Next's version To.
type SchemaChange struct {
	From, To string
	// ReadAs is the version of Live in which objects look as they will in To. It is "" if only a webhook can produce them.
	ReadAs string
}

// Compare takes two results of WithSchemas.
func Compare(live, next *Definition) Comparison {
	c := Comparison{
		Live: live, Next: next,
		Shared:         slices.DeleteFunc(live.VersionNames(), func(name string) bool { return !next.Has(name) }),
		RemovedStored:  slices.DeleteFunc(slices.Clone(live.Status.StoredVersions), next.Has),
		StorageRemoved: !next.Has(live.Storage().Name),
		WebhookRemoved: live.ConvertsByWebhook() && !next.ConvertsByWebhook(),
	}
	for _, to := range next.Spec.Versions {
		change := SchemaChange{From: to.Name, To: to.Name}
		if !live.ConvertsByWebhook() && !next.ConvertsByWebhook() {
			change.ReadAs = live.ReadVersion()
		} else if live.Serves(to.Name) {
			change.ReadAs = to.Name
		}
		if !live.Has(to.Name) || to.Storage && change.ReadAs != "" {
			change.From = change.ReadAs // Every object is about to be stored in this version, whatever it did to them before.
		}
		inUse := to.Storage || slices.Contains(live.Status.StoredVersions, to.Name) || to.Served && live.Serves(to.Name)
		if from, _ := live.Version(change.From); inUse && !reflect.DeepEqual(from.Schema, to.Schema) {
			c.Schemas = append(c.Schemas, change)
		}
	}
	return c
}
