package config

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	yaml "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/svm-controller/svm-controller/internal/safetext"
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

// Read loads an EncryptionConfiguration as kube-apiserver does, but allows blanked secrets and UnknownFields, and calls no KMS plugin.
func Read(in io.Reader) (*Config, error) {
	data, err := ReadText(in)
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

// ReadText reads no more than Parse needs to accept or refuse a file.
func ReadText(in io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(in, maxBytes+1)) }

// Parse is Read for a file's bytes.
func Parse(data []byte) (*Config, error) {
	if len(data) > maxBytes {
		return nil, errors.New("larger than 1 MiB, so not an EncryptionConfiguration")
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, invalidYAML(err)
	}
	parsed, decodeErr := decode(text)
	if parsed == nil {
		return nil, withoutSecrets(decodeErr)
	}
	// A misspelt field is the likelier cause of whatever else is wrong.
	unknownFields := withoutSecrets(decodeErr)
	if err := validate(parsed.DeepCopy()); err != nil {
		return nil, cmp.Or(unknownFields, withoutSecrets(err))
	}
	config, err := newConfig(Hash(string(data)), parsed.Resources)
	if err != nil {
		return nil, err
	}
	if unknownFields != nil && lacksASecret(parsed) {
		return nil, unknownFields
	}
	config.unknownFields = unknownFields
	config.resaved = resavedHashes(string(text))
	if !bytes.Equal(text, data) {
		if asSaved, _ := decodeAsServer(data); asSaved == nil {
			config.refusal = errors.New("kube-apiserver cannot read it as it is saved: save it as UTF-8, without a byte order mark")
		}
	}
	return config, nil
}

// IgnoresUnknownFields reports whether kube-apiserver of a release, such as 1.30, loads a file in spite of them.
func IgnoresUnknownFields(release string) bool {
	parsed, err := version.ParseGeneric(release)
	return err == nil && parsed.LessThan(version.MajorMinor(1, 31))
}

func withoutSecrets(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(likeASecret.ReplaceAllString(err.Error(), "..."))
}

func lacksASecret(config *apiserver.EncryptionConfiguration) bool {
	for _, rule := range config.Resources {
		for _, provider := range rule.Providers {
			kind, keys := keyList(provider)
			if kind != Identity && kind != KMS && slices.ContainsFunc(keys, func(key apiserver.Key) bool { return key.Secret == "" }) {
				return true
			}
		}
	}
	return false
}

func resavedHashes(text string) (hashes []string) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	for _, lines := range []string{text, strings.TrimSuffix(text, "\n"), text + "\n"} {
		for _, saved := range []string{lines, strings.ReplaceAll(lines, "\n", "\r\n")} {
			hashes = append(hashes, Hash(saved), Hash("\ufeff"+saved))
		}
	}
	return hashes
}

func decode(text []byte) (*apiserver.EncryptionConfiguration, error) {
	var document yaml.Node
	if !json.Valid(text) { // JSON has escapes that the YAML parser refuses, and no aliases.
		if err := yaml.Unmarshal(text, &document); err != nil {
			return nil, invalidYAML(err)
		}
	}
	if nodes, size := maxNodes, maxBytes; !fits(&document, &nodes, &size) {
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
	case err == nil, runtime.IsNotRegisteredError(err), runtime.IsMissingKind(err), runtime.IsMissingVersion(err), strings.Contains(err.Error(), "couldn't get version/kind"):
		return nil, errors.New("not an EncryptionConfiguration of apiVersion apiserver.config.k8s.io/v1")
	case strings.Contains(err.Error(), "json: cannot unmarshal"):
		return nil, fmt.Errorf("a field has the wrong type (quote names that look like numbers): %w", err)
	case strings.Contains(err.Error(), "duration"):
		return nil, errors.New("a KMS provider's timeout is not a duration such as 3s")
	}
	return nil, invalidYAML(err)
}

// invalidYAML passes on only the position, since a YAML error can quote the file.
func invalidYAML(err error) error {
	return errors.New(strings.TrimSuffix("not valid YAML at "+yamlLine.FindString(err.Error()), " at "))
}

func fits(node *yaml.Node, nodes, size *int) bool {
	*nodes, *size = *nodes-1, *size-len(node.Value)
	return *nodes >= 0 && *size >= 0 && (node.Alias == nil || fits(node.Alias, nodes, size)) &&
		!slices.ContainsFunc(node.Content, func(child *yaml.Node) bool { return !fits(child, nodes, size) })
}

// validate fills in blanked secrets, and runs the server's validation. It leaves out the values that errors would quote.
func validate(config *apiserver.EncryptionConfiguration) error {
	parts := len(config.Resources)
	for _, rule := range config.Resources {
		parts += len(rule.Resources) + len(rule.Providers)
		for _, provider := range rule.Providers {
			_, keys := keyList(provider)
			parts += len(keys)
			for i := range keys {
				if blanked.MatchString(keys[i].Secret) {
					keys[i].Secret = base64.StdEncoding.EncodeToString(make([]byte, 32))
				}
			}
		}
	}
	if parts > maxNodes {
		return fmt.Errorf("it has more than %d resources, providers and keys", maxNodes)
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
