package apiservers

import keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"

// KeysWrittenSince is KeysWritten for the time since an earlier scrape of the same process.
func (m Metrics) KeysWrittenSince(earlier Metrics) []keyconfig.Key {
	return m.usage(earlier, func(one Series) bool { return one.Direction == Writes }).Keys(1)
}

// FailedToDecrypt reports whether the server has met a value that it could not decrypt since it started.
func (m Metrics) FailedToDecrypt() bool {
	for one, total := range m.Operations {
		if one.Failed && one.Direction == Reads && total > 0 {
			return true
		}
	}
	return false
}
