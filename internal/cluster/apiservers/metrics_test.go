package apiservers

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// parse reads the samples in both of a server's formats, which must say the same.
func parse(t *testing.T, lines ...string) Metrics {
	t.Helper()
	text := "# TYPE unwanted_total counter\nunwanted_total 1\n# TYPE process_start_time_seconds gauge\nprocess_start_time_seconds 1.7e+09\n" +
		"# TYPE apiserver_storage_transformation_operations_total counter\n" + strings.Join(lines, "\n")
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text + "\n"))
	var encoded bytes.Buffer
	for _, family := range families {
		err = errors.Join(err, expfmt.NewEncoder(&encoded, expfmt.NewFormat(expfmt.TypeProtoDelim)).Encode(family))
	}
	fromText, textErr := parseMetrics("text/plain", []byte("other{broken\n"+text), recorders())
	fromProtobuf, protobufErr := parseMetrics(expfmt.ProtoType, encoded.Bytes(), recorders())
	if err := errors.Join(err, textErr, protobufErr); err != nil || !reflect.DeepEqual(fromText, fromProtobuf) {
		t.Fatalf("text gives %+v and protobuf %+v: %v", fromText, fromProtobuf, err)
	}
	if _, err := parseMetrics(expfmt.ProtoType, encoded.Bytes()[:encoded.Len()-1], recorders()); !errors.Is(err, errUnusableMetrics) {
		t.Errorf("a page that was cut short gives %v", err)
	}
	return fromText
}

func read(resource, prefix, status string, n int) string {
	return fmt.Sprintf(`apiserver_storage_transformation_operations_total{resource=%q,status=%q,transformation_type="from_storage",transformer_prefix=%q} %d`, resource, status, prefix, n)
}

func TestUsageJoinsTheCountersOfOneRead(t *testing.T) {
	const cbc, gcm = "k8s:enc:aescbc:v1:", "k8s:enc:aesgcm:v1:"
	key := func(provider, name string) keyconfig.Key { return keyconfig.Key{Provider: provider, Name: name} }
	ok := func(prefix string, n int) string { return read("secrets", prefix, "OK", n) }
	keyID := `apiserver_envelope_encryption_key_id_hash_total{key_id_hash="a",provider_name="vault",transformation_type="from_storage"} 9`
	for name, test := range map[string]struct {
		lines []string
		want  Usage
	}{
		"two keys":          {[]string{ok(cbc, 5), ok("k1:", 2), ok("k2:", 3), ok("identity", 1)}, Usage{key("aescbc", "k1"): 2, key("aescbc", "k2"): 3, keyconfig.Plaintext(): 1}},
		"one name":          {[]string{ok(cbc, 2), ok(gcm, 3), ok("k:", 5)}, Usage{key("aescbc", "k"): 2, key("aesgcm", "k"): 3}},
		"no pairing":        {[]string{ok(cbc, 2), ok(gcm, 3), ok("k1:", 2), ok("k2:", 3)}, Usage{{Name: "k1"}: 2, {Name: "k2"}: 3}},
		"encryption.KMS v2": {[]string{ok("k8s:enc:kms:v2:vault:", 4), keyID}, Usage{{Provider: keyconfig.KMS, Name: "vault", IDHash: "a"}: 4}},
		"another resource":  {[]string{read("pods", "k8s:enc:kms:v2:vault:", "OK", 9), keyID}, Usage{}},
		"a reused name":     {[]string{read("secrets", "k:", "unknown-non-grpc", 1)}, Usage{{Provider: "undecryptable by k"}: 1}},
	} {
		secrets := catalog.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}}
		if diff := cmp.Diff(test.want, parse(t, test.lines...).Usage(Reads, secrets, Metrics{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestKeyGenerationShowsAKeyIDThatCameAndWent(t *testing.T) {
	report := func(id string, at int) string {
		return fmt.Sprintf(`apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds{key_id_hash=%q,provider_name="vault"} %d`, id, at)
	}
	before, polled, back := parse(t, report("a", 100)), parse(t, report("a", 160)), parse(t, report("a", 220), report("b", 160))
	if before.KeyGeneration() != polled.KeyGeneration() || before.KeyGeneration() == back.KeyGeneration() || back.KeyIDs()["vault"] != "a" {
		t.Errorf("generations %s, %s and %s, with the key IDs %v", before.KeyGeneration(), polled.KeyGeneration(), back.KeyGeneration(), back.KeyIDs())
	}
}

func TestObjectBytesIsAMean(t *testing.T) {
	metrics := parse(t, `apiserver_resource_size_estimate_bytes{group="",resource="secrets"} 3000`, `apiserver_resource_objects{group="",resource="secrets"} 3`)
	if known, absent := metrics.ObjectBytes(schema.GroupResource{Resource: "secrets"}), metrics.ObjectBytes(schema.GroupResource{Resource: "pods"}); known != 1000 || absent != 0 {
		t.Errorf("got %d and %d", known, absent)
	}
}

func TestAPageThatIsNotMetrics(t *testing.T) {
	if _, err := parseMetrics("text/html", []byte("<html>Sign in</html>"), recorders()); !errors.Is(err, errUnusableMetrics) {
		t.Errorf("got %v", err)
	}
}

func TestUnreached(t *testing.T) {
	names := []string{"a", "b"}
	a := endpoint{Metrics: Metrics{IDHash: keyconfig.Hash("a")}}
	if twins, withNameless := unreached([]endpoint{a, a}, names), unreached([]endpoint{a, {}}, names); twins != 1 || withNameless != 0 {
		t.Errorf("unreached: %d with two servers on one Lease, %d with a server that shows no ID", twins, withNameless)
	}
}

func TestALeaseThatIsRenewedIsLiveWhateverTimeItShows(t *testing.T) {
	start := time.Unix(1e9, 0)
	lease := func(name string, renewed time.Duration) coordinationv1.Lease {
		return coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: renewed.String()},
			Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(start.Add(renewed)))},
		}
	}
	var seen renewals
	for _, step := range []struct {
		at, behind time.Duration
		want       string
	}{
		{0, -50, "[a] true"},
		{9, -40, "[a behind] true"},
		{12, -40, "[a behind] false"},
		{600, 550, "[a behind] false"},
		{640, 550, "[a] false"},
	} {
		leases := []coordinationv1.Lease{lease("a", step.at*time.Second), lease("behind", step.behind*time.Second), lease("dead", -time.Minute), {}}
		next, live, undecided := seen.after(leases, start.Add(step.at*time.Second))
		if seen = next; fmt.Sprint(live, undecided) != step.want {
			t.Errorf("after %d s: live %v, undecided %t", step.at, live, undecided)
		}
	}
}

func TestMayShareCounters(t *testing.T) {
	labelled, unlabelled := map[Series]int{{Resource: "secrets"}: 1}, map[Series]int{{Direction: Reads}: 1}
	for name, c := range map[string]struct {
		metrics Metrics
		want    bool
	}{
		"counters by resource":         {Metrics{Operations: labelled}, false},
		"one counter for all":          {Metrics{Operations: unlabelled}, true},
		"no counter yet":               {Metrics{}, true},
		"no counter yet, but a hash":   {Metrics{ConfigHash: "sha256:1"}, false},
		"a hash, but one counter seen": {Metrics{ConfigHash: "sha256:1", Operations: unlabelled}, true},
	} {
		if got := c.metrics.MayShareCounters(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
