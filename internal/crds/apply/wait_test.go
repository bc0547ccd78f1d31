package apply

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// slowServer serves every version from a moment on, and has nothing else.
type slowServer struct {
	metadata.Getter
	from time.Time
}

func (s slowServer) Resource(schema.GroupVersionResource) metadata.Getter { return s }

func (s slowServer) List(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	if time.Now().Before(s.from) {
		return nil, apierrors.NewNotFound(schema.GroupResource{}, "")
	}
	return &metav1.PartialObjectMetadataList{}, nil
}

// oneCRD answers every get with the same CRD.
type oneCRD struct {
	apiextensionsclient.CustomResourceDefinitionInterface
	crd *crdmodel.CRD
}

func (o oneCRD) Get(context.Context, string, metav1.GetOptions) (*crdmodel.CRD, error) {
	return o.crd, nil
}

func TestAwaitServed(t *testing.T) {
	for name, c := range map[string]struct {
		crd          string
		delay, takes time.Duration
		fails        bool
	}{
		"at once":         {crd: "v1:storage"},
		"after a while":   {crd: "v1:storage", delay: time.Second, takes: time.Second},
		"never":           {crd: "v1:storage", delay: time.Hour, takes: servedTimeout + servedInterval, fails: true},
		"it stays served": {crd: "v1:unserved v2:storage", takes: servedTimeout + servedInterval, fails: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			crd := crdtest.CRD(c.crd)
			crds := &definitions{client: oneCRD{crd: crd}, metadata: slowServer{from: began.Add(c.delay)}, clock: clock.RealClock{}}
			err := crds.awaitServed(t.Context(), crd)
			if (err != nil) != c.fails || time.Since(began) != c.takes {
				t.Errorf("%s: %v after %s", name, err, time.Since(began))
			}
		})
	}
}

func TestWatchEndsOnlyAtAnothersChange(t *testing.T) {
	for live, ends := range map[string]bool{"v1:storage": false, "v1:storage v2": true} {
		synctest.Test(t, func(t *testing.T) {
			crds := &definitions{
				client:   oneCRD{crd: crdtest.CRD(live)},
				metadata: slowServer{from: time.Now().Add(3 * watchInterval)}, // The first looks fail.
				clock:    clock.RealClock{},
				known:    map[string]*crdmodel.CRD{"widgets": crdtest.CRD("v1:storage")},
			}
			ctx, stop := crds.watch(t.Context())
			defer stop()
			time.Sleep(time.Minute)
			cause := context.Cause(ctx)
			if (cause != nil) != ends || errors.As(cause, new(migrate.RefusedError)) != ends {
				t.Errorf("%s: got %v", live, cause)
			}
		})
	}
}
