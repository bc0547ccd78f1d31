package compat_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/test/harness"
)

// The files that a release has in testdata/state.
const (
	finishedFile  = "finished.json"  // a migration, as etcd held it
	suspendedFile = "suspended.json" // the same
	resumeFile    = "resume.json"    // for --resume
	triggerFile   = "trigger-record.json"
)

const (
	migrationsPrefix  = "/registry/svm.dev/storageversionmigrations/"
	triggerRecordName = "svm-auto-trigger"
	triggerRecordKey  = "record.json"
	// objects is how many each resource has.
	objects = 60
	// probed is how many of the first objects a run may write, done or not, to find out which key the API server uses.
	probed = 20
)

// scene is a cluster in which all Secrets are under an old key, and all Widgets in an old version.
// It is built alike for the release that writes its state, and for the binaries that carry on from it.
type scene struct {
	cluster
	finished, suspended, triggered harness.Widgets
	// seeded is a revision after the last object was created, and before any was migrated.
	seeded int64
}

func newScene(t *testing.T) scene {
	t.Helper()
	s := scene{
		cluster:   newCluster(t, harness.Options{Encryption: harness.EncryptSecrets("k1")}),
		finished:  harness.Widgets{Group: "finished.example.com"},
		suspended: harness.Widgets{Group: "suspended.example.com"},
		triggered: harness.Widgets{Group: "triggered.example.com"},
	}
	all := []harness.Widgets{s.finished, s.suspended, s.triggered}
	for _, w := range all {
		s.InstallWidgets(w)
	}
	s.fixUID(s.suspended)
	s.SeedSecrets("default", objects, 16)
	s.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	for _, w := range all {
		s.Eventually(func(ctx context.Context) error { return s.WaitServed(ctx, w.GVR("v1")) })
		s.SeedWidgets(w, "default", objects)
		s.SetStorageVersion(w, "v2")
	}
	s.seeded = s.Revision()
	return s
}

// fixUID gives a CRD the same UID in every scene. A checkpoint has a digest of it, and so needs no substitute there.
func (s scene) fixUID(w harness.Widgets) {
	const uid = "00000000-0000-4000-8000-000000000001"
	key, given := "/registry/apiextensions.k8s.io/customresourcedefinitions/"+w.Name(), s.CRD(w.Name()).UID
	stored := must(s.Etcd.Get(s.t.Context(), key))(s.t).Kvs[0].Value
	must(s.Etcd.Put(s.t.Context(), key, string(bytes.ReplaceAll(stored, []byte(given), []byte(uid)))))(s.t)
}

// load returns a release's file, with this cluster's values in place of those that only the release's cluster had.
// These are all the substitutes. The API server's start time stays the release's, so the server seems to have restarted.
func (s scene) load(dir, file string) string {
	text := string(must(os.ReadFile(filepath.Join(dir, file)))(s.t))
	substitute := func(pattern, with string) { text = regexp.MustCompile(pattern).ReplaceAllString(text, with) }

	// The watermark is a revision of etcd. It is in a checkpoint, and in a status as its resourceVersion.
	substitute(`(\\"watermark\\":\\"|"resourceVersion": ")\d+`, fmt.Sprint("${1}", s.seeded))
	// A checkpoint's history has more revisions, digests of some uids, and the time at which the CRD's spec was written.
	substitute(`(\\"stops\\":\[)[^\]]+`, fmt.Sprintf(`${1}\"%d\"`, s.seeded))
	substitute(`(\\"uids\\":\[)[^\]]+`, fmt.Sprintf("${1}%d,%d",
		s.uidDigest(harness.Secrets, harness.SecretName(0)), s.uidDigest(s.suspended.GVR("v2"), harness.WidgetName(0))))
	substitute(`(\\"spec\\":\\")[^\\]+`, "${1}"+s.specWrittenAt(s.suspended).UTC().Format(time.RFC3339))
	// A --resume file names the API server.
	substitute(`("server": ")[^"]+`, "${1}"+s.Config.Host)
	// Before Kubernetes 1.34, an API server publishes no hash of its EncryptionConfiguration.
	metrics := must(s.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(s.t.Context()))(s.t)
	if !strings.Contains(string(metrics), "apiserver_encryption_config_controller_last_config_info{") {
		substitute(`\\+"c\\+":\[[^\]]*\],|"encryption": \{\s*"configHash"[^}]*\},`, "")
	}
	return text
}

// uidDigest is what checkpoint format 1 keeps of an object's uid: the low half of its 64-bit FNV-1a hash.
func (s scene) uidDigest(resource schema.GroupVersionResource, name string) uint32 {
	object := must(s.Dynamic.Resource(resource).Namespace("default").Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
	hash := fnv.New64a()
	must(hash.Write([]byte(object.GetUID())))(s.t)
	return uint32(hash.Sum64())
}

func (s scene) specWrittenAt(w harness.Widgets) (latest time.Time) {
	for _, entry := range s.CRD(w.Name()).ManagedFields {
		if entry.Subresource == "" && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return latest
}
