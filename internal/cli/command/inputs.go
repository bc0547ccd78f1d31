package command

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
)

// neverEmpty has the flags that every command refuses without a value.
var neverEmpty = []string{
	"backup-dir", "current", "deploy", "encryption-config", "etcd-servers", "group", "key", "kms-key-id", "kustomize", "namespace",
	"provider", "snapshot", "to", "write-merged",
}

// NotEmpty refuses flags that were given without a value: an unset shell variable must not turn a check off.
func NotEmpty(cmd *cobra.Command, flags ...string) (err error) {
	for _, name := range flags {
		flag := cmd.Flag(name)
		if flag == nil || !flag.Changed {
			continue
		}
		if value := flag.Value.String(); value == "" || value == "[]" {
			err = errors.Join(err, fmt.Errorf("--%s is empty", name))
		}
	}
	return err
}

// ReadEncryptionConfig reads a file, or standard input for "-". It returns nil for no path.
func ReadEncryptionConfig(cmd *cobra.Command, path string) (*keyconfig.Config, error) {
	if path == "" {
		return nil, nil
	}
	file, err := ReadKeyFile(cmd, path)
	return file.Config, err
}

// ReadKeyFile is ReadEncryptionConfig for a caller that needs the text too.
func ReadKeyFile(cmd *cobra.Command, path string) (verify.KeyFile, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return verify.KeyFile{}, err
		}
		defer opened.Close()
		in = opened
	}
	text, err := keyfile.ReadText(in)
	var file verify.KeyFile
	if err == nil {
		file, err = verify.NewKeyFile(path, text)
	}
	if err != nil {
		return verify.KeyFile{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// ReadLoadableKeyFile is ReadKeyFile for a file that API servers are to run, so with its secrets. It returns no Config for no path.
func ReadLoadableKeyFile(cmd *cobra.Command, path string) (verify.KeyFile, error) {
	if path == "" {
		return verify.KeyFile{}, nil
	}
	file, err := ReadKeyFile(cmd, path)
	if err == nil && file.Config.Refusal() != nil {
		return verify.KeyFile{}, fmt.Errorf("%s: no API server would load it: %w", path, file.Config.Refusal())
	}
	return file, err
}

// AddUseKMS adds the flag that lets a command call KMS plugins.
func AddUseKMS(cmd *cobra.Command, use *bool) {
	cmd.Flags().BoolVar(use, "use-kms", false,
		"Call the KMS plugins that the EncryptionConfiguration names, to decrypt. Their sockets must be on this machine.")
}

// AddSnapshot adds the flag that names a file to read in place of etcd.
func AddSnapshot(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "snapshot", "",
		"Read this in place of etcd: the file of etcdctl snapshot save, a member's db file, or the zip of k3s or RKE2.")
}
