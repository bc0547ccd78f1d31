package model

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

func TestUnsettled(t *testing.T) {
	const period = 35 * time.Second
	now := time.Unix(1000, 0)
	entry := func(age time.Duration, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Time: new(metav1.NewTime(now.Add(-age))), FieldsV1: metav1.NewFieldsV1(fields)}
	}
	versions, untimed := `{"f:spec":{"f:versions":{}}}`, metav1.ManagedFieldsEntry{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{}}`)}
	for name, c := range map[string]struct {
		entries        []metav1.ManagedFieldsEntry
		knownFor, want time.Duration
	}{
		"old spec, new status":    {entries: []metav1.ManagedFieldsEntry{entry(time.Minute, versions), entry(0, `{"f:status":{}}`)}},
		"recent spec":             {entries: []metav1.ManagedFieldsEntry{entry(11*time.Second, versions)}, want: 25 * time.Second},
		"time in the future":      {entries: []metav1.ManagedFieldsEntry{entry(-time.Hour, versions)}, want: period},
		"an entry without a time": {entries: []metav1.ManagedFieldsEntry{entry(time.Minute, versions), untimed}, want: period},
		"nobody owns versions":    {entries: []metav1.ManagedFieldsEntry{entry(time.Minute, `{"f:spec":{"f:names":{}}}`)}, want: period},
		"no entries, but watched": {knownFor: 30 * time.Second, want: 5 * time.Second},
	} {
		d := Definition{Metadata: metav1.ObjectMeta{Generation: 2, ManagedFields: c.entries}, ReadAt: now}
		if got := d.Unsettled(period, c.knownFor); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestRelabelLosesNoOwnerOrField(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		moving := map[string]bool{"g/v1": random.IntN(2) == 0, "g/v2": random.IntN(2) == 0}
		var before []metav1.ManagedFieldsEntry
		for _, i := range random.Perm(18)[:random.IntN(10)] {
			before = append(before, metav1.ManagedFieldsEntry{
				Manager: fmt.Sprint("m", i%3), APIVersion: fmt.Sprint("g/v", 1+i/3%3), Subresource: []string{"", "status"}[i/9],
				Operation: metav1.ManagedFieldsOperationUpdate, Time: new(metav1.Unix(random.Int64N(100), 0)),
				FieldsV1: metav1.NewFieldsV1(fmt.Sprintf(`{"f:spec":{"f:a%d":{},"f:list":{"k:{\"id\":%d}":{".":{}}}}}`, random.IntN(5), random.IntN(5))),
			})
		}
		relabelled := slices.Clone(before)
		for i, entry := range relabelled {
			if moving[entry.APIVersion] {
				relabelled[i].APIVersion = "g/v3"
			}
		}
		after, err := MergeEntries(relabelled)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := ownedFields(t, before, moving)
		got, identities := ownedFields(t, after, nil)
		if diff := cmp.Diff(want, got); diff != "" || identities != len(after) {
			t.Fatalf("seed %d: %d entries with %d identities\n%s", seed, len(after), identities, diff)
		}
	}
}

// ownedFields returns who owns what in which version, with the moving versions taken for g/v3.
func ownedFields(t *testing.T, entries []metav1.ManagedFieldsEntry, moving map[string]bool) (owned map[string]bool, identities int) {
	t.Helper()
	owned, seen := map[string]bool{}, map[string]bool{}
	for _, entry := range entries {
		if moving[entry.APIVersion] {
			entry.APIVersion = "g/v3"
		}
		identity := fmt.Sprint(entry.Manager, "|", entry.Subresource, "|", entry.APIVersion)
		seen[identity] = true
		var set fieldpath.Set
		if err := set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
			t.Fatal(err)
		}
		set.Iterate(func(path fieldpath.Path) { owned[identity+path.String()] = true })
	}
	return owned, len(seen)
}
