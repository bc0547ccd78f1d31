package selection

import "testing"

func TestAKeyIsTakenAsItIsPrinted(t *testing.T) {
	for typed, want := range map[string][2]string{
		"k1":         {"", "k1"},
		"aescbc:k1":  {"aescbc", "k1"},
		"2026:12:31": {"", "2026:12:31"},
	} {
		var keys Keys
		keys.KeyName = typed
		if err := keys.SplitKeyName(); err != nil || [2]string{keys.Provider, keys.KeyName} != want {
			t.Errorf("%s gives the provider %q and the name %q, %v", typed, keys.Provider, keys.KeyName, err)
		}
	}
}
