// Package keyfile reads an EncryptionConfiguration with kube-apiserver's own libraries.
package keyfile

import (
	"io"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Read loads an EncryptionConfiguration as kube-apiserver does.
func Read(in io.Reader) (*keyconfig.Config, error) { return keyconfig.Read(in) }

// Parse is Read for a file's bytes.
func Parse(data []byte) (*keyconfig.Config, error) { return keyconfig.Parse(data) }
