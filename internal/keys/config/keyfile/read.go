// Package keyfile reads an EncryptionConfiguration into its model, with kube-apiserver's own decoder, validation and
// transformers, and writes the files of a rotation or a recovery. No error quotes a file's values.
package keyfile

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	yaml "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/yamltext"
)

// The limits count what aliases expand to.
const (
	maxBytes = 1 << 20
	maxNodes = 10000
)

var (
	// blanked matches what people put in place of a secret in a copy of the file.
	blanked = regexp.MustCompile(`^(?i:|<.*>|\[.*\]|\$\{?\w+\}?|redacted|blank|blanked|omitted|removed|hidden|x+|[-*._#?]+)$`)
	// likeASecret finds one in an error, where a missing space has made it part of a field's name.
	likeASecret = regexp.MustCompile(`[A-Za-z0-9+/]*[0-9+/][A-Za-z0-9+/]{9,}=*|[A-Za-z0-9+/]{9,}=+|[A-Za-z0-9+/]{32,}`)
	yamlLine    = regexp.MustCompile(`line \d+`)
)

// Read loads an EncryptionConfiguration as kube-apiserver does, but allows blanked secrets and unknown fields, and calls no KMS plugin.
func Read(in io.Reader) (*keyconfig.Config, error) {
	data, err := ReadText(in)
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

// ReadText reads no more than Parse needs to accept or refuse a file.
func ReadText(in io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(in, maxBytes+1)) }

// Parse is Read for a file's bytes.
func Parse(data []byte) (*keyconfig.Config, error) {
	config, _, err := parse(data)
	return config, err
}

func parse(data []byte) (*keyconfig.Config, *apiserver.EncryptionConfiguration, error) {
	if len(data) > maxBytes {
		return nil, nil, errors.New("larger than 1 MiB, so not an EncryptionConfiguration")
	}
	text, err := io.ReadAll(yamltext.NewReader(bytes.NewReader(data)))
	if err != nil {
		return nil, nil, invalidYAML(err)
	}
	parsed, decodeErr := decode(text)
	if parsed == nil {
		return nil, nil, withoutSecrets(decodeErr)
	}
	unknownFields := withoutSecrets(decodeErr)
	if err := validate(parsed.DeepCopy()); err != nil {
		// A misspelt field is the likelier cause of whatever else is wrong.
		return nil, nil, cmp.Or(unknownFields, withoutSecrets(err))
	}
	rules, err := rulesOf(parsed)
	if err != nil {
		return nil, nil, err
	}
	config, err := keyconfig.New(rules, keyconfig.Origin{
		Hash:          keyconfig.Hash(string(data)),
		PlainHash:     keyconfig.Hash(asPlainText(text)),
		Refusal:       cmp.Or(refuseEncoding(data, text), refuseBlankedSecret(parsed)),
		UnknownFields: unknownFields,
	})
	if err != nil {
		return nil, nil, err
	}
	if unknownFields != nil && lacksASecret(parsed) { // The unknown field is probably a misspelt "secret".
		return nil, nil, unknownFields
	}
	return config, parsed, nil
}

// asPlainText ends each line, the last one too, with an LF.
func asPlainText(text []byte) string {
	lines := strings.ReplaceAll(string(text), "\r\n", "\n")
	return strings.TrimSuffix(lines, "\n") + "\n"
}

// refuseEncoding returns an error if kube-apiserver cannot read a file's data, although it can read its text in UTF-8.
func refuseEncoding(data, text []byte) error {
	if bytes.Equal(data, text) {
		return nil
	}
	if asSaved, _ := decodeAsServer(data); asSaved != nil {
		return nil
	}
	return errors.New("kube-apiserver cannot read it as it is saved: save it as UTF-8, without a byte order mark")
}

func refuseBlankedSecret(config *apiserver.EncryptionConfiguration) error {
	for secret := range secretsOf(config) {
		if blanked.MatchString(secret.key.Secret) {
			return fmt.Errorf("%s is empty or a placeholder", secret.path)
		}
	}
	return nil
}

func withoutSecrets(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(likeASecret.ReplaceAllString(err.Error(), "..."))
}

func lacksASecret(config *apiserver.EncryptionConfiguration) bool {
	for secret := range secretsOf(config) {
		if secret.key.Secret == "" {
			return true
		}
	}
	return false
}

func decode(text []byte) (*apiserver.EncryptionConfiguration, error) {
	var document yaml.Node
	if !json.Valid(text) { // JSON has escapes that the YAML parser refuses, and no aliases.
		if err := yaml.Unmarshal(text, &document); err != nil {
			return nil, invalidYAML(err)
		}
	}
	expanded := yamltext.Measure(&document)
	if expanded.Endless || expanded.Total.Nodes > maxNodes || expanded.Total.Bytes > maxBytes {
		return nil, fmt.Errorf("with its aliases expanded, it has more than %d nodes or 1 MiB", maxNodes)
	}
	return decodeAsServer(text)
}

// decodeAsServer returns both a result and an error for unknown or repeated fields.
func decodeAsServer(text []byte) (*apiserver.EncryptionConfiguration, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(apiserver.AddToScheme(scheme), apiserverv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(text, nil, nil)
	parsed, isConfig := object.(*apiserver.EncryptionConfiguration)
	switch {
	case err == nil && isConfig:
		return parsed, nil
	case runtime.IsStrictDecodingError(err):
		return parsed, fmt.Errorf("kube-apiserver 1.31 and later would refuse the EncryptionConfiguration: %w", err)
	case err == nil, isOtherKind(err):
		return nil, errors.New("not an EncryptionConfiguration of apiVersion apiserver.config.k8s.io/v1")
	// The decoder's other errors have no types, and can quote a secret. Only those that are known not to are passed on.
	case strings.Contains(err.Error(), "json: cannot unmarshal"):
		return nil, fmt.Errorf("a field has the wrong type (quote names that look like numbers): %w", err)
	case strings.Contains(err.Error(), "duration"):
		return nil, errors.New("a KMS provider's timeout is not a duration such as 3s")
	}
	return nil, invalidYAML(err)
}

func isOtherKind(err error) bool {
	hasNoType := runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) || strings.Contains(err.Error(), "couldn't get version/kind")
	return hasNoType || runtime.IsNotRegisteredError(err)
}

// invalidYAML passes on only the position, since a YAML error can quote the file.
func invalidYAML(err error) error {
	line := yamlLine.FindString(err.Error())
	if line == "" {
		return errors.New("not valid YAML")
	}
	return errors.New("not valid YAML at " + line)
}

// validate fills in blanked secrets, and runs the server's validation. It leaves out the values that errors would quote.
func validate(config *apiserver.EncryptionConfiguration) error {
	if countParts(config) > maxNodes {
		return fmt.Errorf("it has more than %d resources, providers and keys", maxNodes)
	}
	for secret := range secretsOf(config) {
		if blanked.MatchString(secret.key.Secret) {
			secret.key.Secret = base64.StdEncoding.EncodeToString(make([]byte, secretBytes))
		}
	}
	var problems []string
	for _, problem := range validation.ValidateEncryptionConfiguration(config, false) {
		problems = append(problems, problem.Field+": "+problem.Detail)
	}
	if len(problems) > 0 {
		return fmt.Errorf("kube-apiserver would refuse it: %s", safetext.List(problems, len(problems), 5))
	}
	return nil
}

// countParts bounds the work of validation for JSON too, whose nodes are not counted.
func countParts(config *apiserver.EncryptionConfiguration) int {
	parts := len(config.Resources)
	for _, rule := range config.Resources {
		parts += len(rule.Resources) + len(rule.Providers)
		for _, provider := range rule.Providers {
			_, keys := keyList(provider)
			parts += len(keys)
		}
	}
	return parts
}
