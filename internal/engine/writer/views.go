package writer

import (
	"context"
	"encoding/json"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
)

// views shows one state of an object in several versions, and makes each request once.
type views struct {
	writer *Writer
	seen   observed
	// By version. A round trip that was refused is nil.
	reads, roundTrips map[string]json.RawMessage
}

func (w *Writer) viewsOf(seen observed) *views {
	v := &views{writer: w, seen: seen, reads: map[string]json.RawMessage{}, roundTrips: map[string]json.RawMessage{}}
	if seen.content != nil {
		v.reads[w.Resource.GVR.Version] = seen.content
	}
	return v
}

// in returns the object as a served version shows it.
func (v *views) in(ctx context.Context, version string) (crdmodel.View, error) {
	if v.reads[version] == nil {
		whole, err := v.writer.readWhole(ctx, version, v.seen.Object)
		if err != nil {
			return crdmodel.View{}, err
		}
		v.reads[version] = whole.content
	}
	return crdmodel.View{Version: version, JSON: v.reads[version]}, nil
}

// roundTrip returns what a served version would show once the object has been stored again.
// Its JSON is nil if that version refuses the dry run.
func (v *views) roundTrip(ctx context.Context, version string) (crdmodel.View, error) {
	if _, tried := v.roundTrips[version]; !tried {
		back, err := v.writer.ask(ctx, write{object: v.seen.Object, through: v.writer.in(version), merge: true})
		if err != nil && apierror.Classify(err) != apierror.Refused {
			return crdmodel.View{}, err
		}
		v.roundTrips[version] = back.content
	}
	return crdmodel.View{Version: version, JSON: v.roundTrips[version]}, nil
}

func (v *views) original(view crdmodel.View) backup.Original {
	return backup.Original{Resource: v.writer.in(view.Version), Name: v.seen.NamespacedName(), JSON: view.JSON}
}

// asWritten returns the original in the version that is written through. The object must have been read whole.
func (v *views) asWritten() []backup.Original {
	return []backup.Original{v.original(crdmodel.View{Version: v.writer.Resource.GVR.Version, JSON: v.seen.content})}
}
