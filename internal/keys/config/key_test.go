package config

import "testing"

func TestKeysAreTakenAsTheyArePrinted(t *testing.T) {
	for _, key := range []Key{
		{Provider: AESCBC, Name: "k1"},
		{Provider: KMS, Name: "vault"},
		{Provider: AESGCM, Name: "aescbc:k1"},
		{Name: "key-08:30:00Z"},
		Plaintext(),
	} {
		if got := (Expectation{KeyName: key.String()}).Key(); got != key {
			t.Errorf("%s became %#v", key, got)
		}
	}
}
