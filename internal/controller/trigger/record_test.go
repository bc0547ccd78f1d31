package trigger

import (
	"encoding/json"
	"testing"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// recordVersion1 is in users' clusters. It must never be edited.
const recordVersion1 = `{"version":1,"storageVersions":{"configmaps":"qFsyl6wFWjQ=","secrets":"S6u1pOWzb84="},` +
	`"encryption":{"configHash":"sha256:249305f22bbe","kmsKeyIDs":{"vault":"sha256:0123"},"signs":["key aescbc:k1"],"disagreed":true},` +
	`"waiting":{"a03aa3a036dac1bd":"KeyCheck"},"started":{` +
	`"secrets":{"migration":"auto-secrets-0123456789abcdef","cause":"Encryption","key":{"keyName":"k2","provider":"aescbc"}},` +
	`"widgets.example.com":{"migration":"auto-widgets.example.com-0123456789abcdef","cause":"StoredVersions","target":"v2","failures":2}}}`

func TestVersion1OpensAndIsWrittenTheSame(t *testing.T) {
	opened, err := parseRecord(recordVersion1)
	if err != nil {
		t.Fatal(err)
	}
	if got := opened.Waiting[derived.Digest("configmaps")]; got != causeKeyCheck {
		t.Errorf("configmaps wait for %q", got)
	}
	secrets := opened.Started["secrets"]
	if secrets.Cause != causeEncryption || secrets.Key != (svmv1.Encryption{KeyName: "k2", Provider: "aescbc"}) {
		t.Errorf("secrets: %+v", secrets)
	}
	if widgets := opened.Started["widgets.example.com"]; widgets.Cause != causeStoredVersions || widgets.Failures != 2 {
		t.Errorf("widgets: %+v", widgets)
	}
	written, err := json.Marshal(opened.clone())
	if err != nil || string(written) != recordVersion1 {
		t.Errorf("it is written as %s: %v", written, err)
	}
}
