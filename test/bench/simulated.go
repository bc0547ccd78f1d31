package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	staleVersion   = "1"
	writtenVersion = "9000000000"
	oldKey, newKey = "k1", "k2"
)

// capacity is how many writes a simulated server works on at once, and how long each takes.
// The others queue. The zero value answers at once.
type capacity struct {
	slots       int
	serviceTime time.Duration
}

// simulator answers for Secrets that exist nowhere. All other requests go to a real API server.
type simulator struct {
	written     []atomic.Bool
	slots       chan struct{}
	serviceTime time.Duration
	// writes and writeNanos give the mean time in which a write is answered, queueing included.
	writes, writeNanos atomic.Int64
	// These count the values that a real server would have decrypted and encrypted.
	oldKeyReads, newKeyReads, newKeyWrites atomic.Int64
}

func (b *bench) simulated(ctx context.Context, n int, server capacity) (*workload, error) {
	w, err := b.newWorkload(ctx, harness.Options{Encryption: harness.EncryptSecrets(newKey, oldKey)})
	if err != nil {
		return nil, err
	}
	s := &simulator{written: make([]atomic.Bool, n), slots: make(chan struct{}, server.slots), serviceTime: server.serviceTime}
	proxy, err := w.cluster.StartProxy(s.route)
	if err != nil {
		return nil, err
	}
	w.config = harness.Via(proxy.URL, w.config)
	w.makeStale, w.check, w.observers = s.reset, s.check, []observer{s.observe}
	return w, nil
}

func (s *simulator) reset(context.Context) error {
	for i := range s.written {
		s.written[i].Store(false)
	}
	return nil
}

func (s *simulator) check(context.Context) error {
	for i := range s.written {
		if !s.written[i].Load() {
			return fmt.Errorf("the simulated Secret %d was never written", i)
		}
	}
	return nil
}

func (s *simulator) observe(context.Context) (func(*sample) error, error) {
	s.writes.Store(0)
	s.writeNanos.Store(0)
	return func(result *sample) error {
		result.serverMeanMs = float64(s.writeNanos.Load()) / float64(s.writes.Load()) / 1e6
		return nil
	}, nil
}

func (s *simulator) route(r *http.Request) harness.Fault {
	switch {
	case r.URL.Path == "/metrics":
		return s.metrics
	case r.URL.Path == "/api/v1/secrets":
		return s.list
	case path.Dir(r.URL.Path) == "/api/v1/namespaces/"+namespace+"/secrets":
		return s.object
	}
	return nil
}

// metrics adds the counters of encryption to those of the real server, which has no Secrets.
func (s *simulator) metrics(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	r.Header.Set("Accept", "text/plain")
	r.Header.Set("Accept-Encoding", "identity")
	forward.ServeHTTP(w, r)
	counter := func(direction, prefix string, value int64) {
		fmt.Fprintf(w, `apiserver_storage_transformation_operations_total{resource="secrets",status="OK",transformation_type=%q,transformer_prefix=%q} %d`+"\n",
			direction, prefix, value)
	}
	const provider = "k8s:enc:aescbc:v1:"
	oldReads, newReads, writes := s.oldKeyReads.Load(), s.newKeyReads.Load(), s.newKeyWrites.Load()
	counter("from_storage", provider, oldReads+newReads)
	counter("from_storage", oldKey+":", oldReads)
	counter("from_storage", newKey+":", newReads)
	counter("to_storage", provider, writes)
	counter("to_storage", newKey+":", writes)
}

func (s *simulator) list(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	to := len(s.written)
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "2"}}
	if limit, _ := strconv.Atoi(r.URL.Query().Get("limit")); limit > 0 && from+limit < to {
		list.Continue, list.RemainingItemCount = strconv.Itoa(from+limit), new(int64(to-from-limit))
		to = from + limit
	}
	for i := from; i < to; i++ {
		list.Items = append(list.Items, *s.metadata(i))
	}
	reply(w, "PartialObjectMetadataList", list)
}

func (s *simulator) object(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	i, err := strconv.Atoi(strings.TrimPrefix(path.Base(r.URL.Path), "secret-"))
	if err != nil || i < 0 || i >= len(s.written) {
		harness.Fail(http.StatusNotFound)(w, r, forward)
		return
	}
	if s.written[i].Load() {
		s.newKeyReads.Add(1)
	} else {
		s.oldKeyReads.Add(1)
	}
	if r.Method == http.MethodPatch {
		var patch metav1.PartialObjectMetadata
		stored := s.metadata(i)
		if json.NewDecoder(r.Body).Decode(&patch) != nil || patch.UID != stored.UID || patch.ResourceVersion != stored.ResourceVersion {
			harness.Fail(http.StatusConflict)(w, r, forward)
			return
		}
		s.work()
		if !r.URL.Query().Has("dryRun") && !s.written[i].Swap(true) {
			s.newKeyWrites.Add(1)
		}
	}
	if r.Header.Get("Accept") == runtime.ContentTypeJSON { // The whole object is asked for.
		secret := corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: s.metadata(i).ObjectMeta}
		_ = json.NewEncoder(w).Encode(secret) // The client may have gone.
		return
	}
	reply(w, "PartialObjectMetadata", s.metadata(i))
}

func (s *simulator) work() {
	begin := time.Now()
	if cap(s.slots) > 0 {
		s.slots <- struct{}{}
		time.Sleep(s.serviceTime)
		<-s.slots
	}
	s.writes.Add(1)
	s.writeNanos.Add(int64(time.Since(begin)))
}

func (s *simulator) metadata(i int) *metav1.PartialObjectMetadata {
	version := staleVersion
	if s.written[i].Load() {
		version = writtenVersion
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Name:            fmt.Sprintf("secret-%012d", i),
		Namespace:       namespace,
		UID:             types.UID(fmt.Sprintf("5e1f0c2a-7b3d-4e8f-9a6c-%012x", i)),
		ResourceVersion: version,
		ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager: harness.SeedManager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1",
			FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:data":{".":{},"f:value":{}},"f:type":{}}`),
		}},
	}}
}

func reply(w http.ResponseWriter, kind string, object runtime.Object) {
	object.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(kind))
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_ = protobuf.NewSerializer(nil, nil).Encode(object, w) // The client may have gone.
}
