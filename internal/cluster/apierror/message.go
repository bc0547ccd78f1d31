package apierror

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	maxMessage = 768
	omitted    = "(omitted)"
	// shortestValue keeps ordinary words and small numbers in a message.
	shortestValue = 4
)

var (
	// Validation quotes the offending value after these words.
	quotesValue = regexp.MustCompile(`(Invalid|Unsupported|Duplicate) value: `)
	// Where it leaves the value out, the reason follows at once. No value starts with a bare word and a space.
	prose = regexp.MustCompile(`^\pL+ `)
	// The API server itself puts these before the words of a webhook or a policy.
	namesAdmission = regexp.MustCompile(`admission webhook "[^"]+" denied|ValidatingAdmissionPolicy '[^']+'( with binding '[^']+')? denied`)
	// Server-side apply and the decoders print values, or whole objects, to the end of the line.
	dumpsValue = regexp.MustCompile(`(, got |duplicate entries for key |is missing in |error found in #).*`)
)

// Message returns an error's text as one short, printable line, without the
// field values that the API server quotes in it.
func Message(err error) string { return MessageAbout(err, nil) }

// MessageAbout also leaves out whatever else the error repeats of an object's values, given its JSON.
func MessageAbout(err error, object json.RawMessage) string {
	text := dumpsValue.ReplaceAllString(err.Error(), "${1}"+omitted)
	text = omitQuotedValues(text)
	text = omitValuesOf(object, text)
	hint := ""
	if IsEncryptedWithoutRule(err) {
		hint = " (the API server runs without --encryption-provider-config, or that file has no key for this resource)"
	}
	return safetext.Clip(text, maxMessage-len(hint)) + hint
}

// omitQuotedValues removes the value after each "Invalid value: " and the like.
func omitQuotedValues(text string) string {
	var message strings.Builder
	var replacements []string
	rest := text
	for {
		match := quotesValue.FindStringIndex(rest)
		if match == nil {
			break
		}
		message.WriteString(rest[:match[1]])
		rest = rest[match[1]:]
		if prose.MatchString(rest) {
			continue
		}
		message.WriteString(omitted)
		end := valueEnd(rest)
		if strings.HasPrefix(rest, `"`) {
			replacements = append(replacements, rest[:end], omitted)
		}
		rest = rest[end:]
	}
	// A format check repeats the value in its explanation.
	return strings.NewReplacer(replacements...).Replace(message.String() + rest)
}

// omitValuesOf leaves names whole, although a value such as "connect" is often a part of one.
func omitValuesOf(object json.RawMessage, text string) string {
	shown := map[string]string{}
	for _, value := range valuesOf(object) {
		if len(value) >= shortestValue && strings.Contains(text, value) {
			shown[value] = omitted
		}
	}
	if len(shown) == 0 {
		return text
	}
	for _, name := range namesIn(object, text) {
		shown[name] = name
	}
	// The longest match wins, so a value that begins with a name is left out whole.
	var replacements []string
	for _, old := range slices.SortedFunc(maps.Keys(shown), func(a, b string) int { return len(b) - len(a) }) {
		replacements = append(replacements, old, shown[old])
	}
	return strings.NewReplacer(replacements...).Replace(text)
}

// namesIn returns the names that a message may have: the object's, its resource's, and those of whatever refused it.
func namesIn(object json.RawMessage, text string) []string {
	var named metav1.PartialObjectMetadata
	_ = json.Unmarshal(object, &named) // What is no object has no name.
	names := append(namesAdmission.FindAllString(text, -1), named.Name, named.Namespace, named.Kind)
	if group := named.GroupVersionKind().Group; group != "" {
		names = append(names, regexp.MustCompile(`(\w+\.)?`+regexp.QuoteMeta(group)).FindAllString(text, -1)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// DeniedBy returns the webhook or the policy that has refused a write, or "". The error's code and reason are theirs to choose.
func DeniedBy(err error) string {
	if err == nil {
		return ""
	}
	return strings.TrimSuffix(namesAdmission.FindString(err.Error()), " denied")
}

// Redacted returns an error that is classified as err is, and whose text has none of an object's values.
func Redacted(err error, object json.RawMessage) error {
	return redacted{cause: err, message: MessageAbout(err, object)}
}

type redacted struct {
	cause   error
	message string
}

func (r redacted) Error() string { return r.message }

func (r redacted) Unwrap() error { return r.cause }

// valuesOf returns an object's annotations and all its values outside metadata, in the forms that a message may have them in.
func valuesOf(object json.RawMessage) (values []string) {
	var fields map[string]json.RawMessage
	var metadata struct{ Annotations json.RawMessage }
	if json.Unmarshal(object, &fields) != nil || json.Unmarshal(fields["metadata"], &metadata) != nil {
		return nil
	}
	fields["metadata"] = metadata.Annotations
	delete(fields, "apiVersion")
	delete(fields, "kind")
	var collect func(json.RawMessage)
	collect = func(value json.RawMessage) {
		var text string
		var number json.Number
		var items []json.RawMessage
		var members map[string]json.RawMessage
		switch {
		case json.Unmarshal(value, &text) == nil:
			decoded, _ := base64.StdEncoding.DecodeString(text) // A Secret's data.
			values = append(values, text, strings.Trim(strconv.Quote(text), `"`), strings.TrimSpace(string(decoded)))
		case json.Unmarshal(value, &number) == nil:
			values = append(values, number.String())
		case json.Unmarshal(value, &members) == nil, json.Unmarshal(value, &items) == nil:
			for _, part := range slices.AppendSeq(items, maps.Values(members)) {
				collect(part)
			}
		}
	}
	for _, value := range fields {
		collect(value)
	}
	return values
}

// valueEnd returns the length of the JSON or Go value that starts s, or all of s if it has no end.
func valueEnd(s string) int {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			literal, err := strconv.QuotedPrefix(s[i:])
			if err != nil {
				return len(s)
			}
			i += len(literal) - 1
		case '{', '[', '(':
			depth++
		case '}', ']', ')':
			depth--
			if depth < 0 {
				return i
			}
		case ':', ',':
			if depth == 0 {
				return i
			}
		}
	}
	return len(s)
}
