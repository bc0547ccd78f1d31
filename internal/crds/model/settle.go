package model

import (
	"bytes"
	"time"
)

// Unsettled returns how much longer an API server may store objects by an
// earlier spec. The caller has known this generation for knownFor.
func (d *Definition) Unsettled(period, knownFor time.Duration) time.Duration {
	if d.Metadata.Generation == 1 && len(d.OldStoredVersions()) == 0 {
		return 0 // There was no earlier spec.
	}
	return max(period-max(knownFor, d.specAge()), 0)
}

// specAge returns a lower bound for the age of the spec, which is 0 when managedFields cannot tell.
func (d *Definition) specAge() time.Duration {
	written := d.SpecWrittenAt()
	if written.IsZero() || d.ReadAt.IsZero() {
		return 0
	}
	return d.ReadAt.Sub(written) - time.Second // Both times are rounded down.
}

// SpecWrittenAt returns when the spec was last written, or zero when managedFields cannot tell.
func (d *Definition) SpecWrittenAt() time.Time {
	written := d.Metadata.CreationTimestamp.Time
	versionsOwned := false
	for _, entry := range d.Metadata.ManagedFields {
		if entry.FieldsV1 == nil || !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`)) {
			continue
		}
		if entry.Time == nil {
			return time.Time{}
		}
		versionsOwned = versionsOwned || bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:versions"`))
		if entry.Time.After(written) {
			written = entry.Time.Time
		}
	}
	if !versionsOwned {
		return time.Time{}
	}
	return written
}

// AwaitedStorage says what a migration to a version has to wait for, or returns "" if it need not. d is nil if there is no CRD.
func (d *Definition) AwaitedStorage(version string) string {
	switch {
	case version == "":
		return ""
	case d == nil:
		return "waiting for the CRD to be installed, with the storage version " + version
	case d.Storage().Name != version:
		return "waiting for the CRD to store " + version + ". Its storage version is " + d.Storage().Name
	default:
		return ""
	}
}
