package staleness

import (
	"slices"
	"testing"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// recordFormat1 is in users' clusters. It must never be edited.
const recordFormat1 = `{"format":1,"keys":{"secrets":{"state":"Current","assurance":"Verified","asOf":"2026-01-02T03:04:05Z",` +
	`"target":"kms:vault","proved":"2026-01-02T03:04:05Z",` +
	`"servers":{"k":{"provider":"kms","name":"vault","keyIDHash":"sha256:0123"},"c":["249305f22bbe"],"i":["0123"],` +
	`"e":{"1767322800":"0/0"},"a":true},"encrypted":true}},` +
	`"versions":{"deployments.apps":{"state":"Stale","asOf":"2026-01-02T03:04:05Z","old":["v1beta2"],"hash":"8aSe+NMegvE="}}}`

func TestFormat1OpensAndIsWrittenTheSame(t *testing.T) {
	opened, replaceable := parseRecord(recordFormat1)
	secrets := opened.Keys["secrets"]
	wantKey := keyconfig.Key{Provider: keyconfig.KMS, Name: "vault", IDHash: "sha256:0123"}
	if !replaceable || secrets.State != Current || secrets.Servers.Key != wantKey {
		t.Errorf("replaceable %t, secrets %+v", replaceable, secrets)
	}
	if deployments := opened.Versions["deployments.apps"]; deployments.State != Stale || !slices.Equal(deployments.Old, []string{"v1beta2"}) {
		t.Errorf("deployments %+v", deployments)
	}
	if got := opened.String(); got != recordFormat1 {
		t.Errorf("it is written as %s", got)
	}
}

func TestADamagedRecordIsReplacedAndAnotherFormatIsNot(t *testing.T) {
	for text, want := range map[string]bool{
		``: true,
		`{"format":1,"keys":{"secrets":{"state":"Current"`:                  true,
		`{"format":1,"keys":null}`:                                          true,
		`{"format":1,"keys":{"secrets":{"state":"Current"}},"versions":[]}`: true,
		`{"format":2,"keys":{"secrets":{"state":"Current"}}}`:               false,
		`{"format":2,"keys":[]}`:                                            false,
	} {
		opened, replaceable := parseRecord(text)
		if replaceable != want || opened.String() != `{"format":1}` || opened.Keys == nil {
			t.Errorf("%q gives %+v, replaceable %t", text, opened, replaceable)
		}
	}
}
