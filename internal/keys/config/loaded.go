package config

import "slices"

// This file has the rule for "is this the file that a server has loaded?". A hash can say yes or no.
// Before Kubernetes 1.34 a server shows none, and the keys that it has written with can only say no.

// HasHash reports whether a server that shows this hash has loaded this file. A server without a hash has not.
func (c *Config) HasHash(hash string) bool { return hash == c.Hash || slices.Contains(c.resaved, hash) }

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
