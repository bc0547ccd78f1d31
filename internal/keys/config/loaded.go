package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// This file has the rule for "is this the file that a server has loaded?". A hash can say yes or no.
// Before Kubernetes 1.34 a server shows none, and the keys that it has written with can only say no.

// HasHash reports whether a server that shows this hash has loaded this file. A server without a hash has not.
// A copy that an editor has saved with other line ends or in another encoding counts, if the server's is a plain Unix file.
func (c *Config) HasHash(hash string) bool {
	return hash != "" && (hash == c.Hash || hash == c.origin.PlainHash)
}

// ForeignKey returns the first of the keys that a server has written with that none of the files writes with.
// Such a server has loaded another file. Plaintext is never foreign: it is written for whatever no rule covers.
func ForeignKey(written []Key, files ...*Config) (_ Key, found bool) {
	var writeKeys []Key
	for _, file := range files {
		writeKeys = append(writeKeys, file.WriteKeys()...)
	}
	for _, key := range written {
		if key != Plaintext() && !slices.ContainsFunc(writeKeys, key.MayBe) {
			return key, true
		}
	}
	return Key{}, false
}

// IgnoresUnknownFields reports whether kube-apiserver of a release, such as 1.30, loads a file in spite of them.
func IgnoresUnknownFields(release string) bool {
	parsed, err := version.ParseGeneric(release)
	return err == nil && parsed.LessThan(version.MajorMinor(1, 31))
}
