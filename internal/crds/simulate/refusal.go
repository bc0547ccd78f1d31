package simulate

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Refusal is one reason why a write would be refused. It quotes no value.
type Refusal struct {
	Text string
	// Field is spelt as the API server does, with * for any index.
	Field string
	// WrongType and Required say that the reason is the type of the field's value, or that it has none.
	WrongType, Required bool
}

// rulesNotChecked is what the server adds to other errors. It is no reason of its own.
const rulesNotChecked = "some validation rules were not checked"

var (
	// A wrong format is reported in the same words, with the format's name.
	wrongType = regexp.MustCompile(`must be of type (array|boolean|integer|number|object|string)\b`)
	// The error of a rule that cannot be evaluated may quote a value.
	evaluationError = regexp.MustCompile(`(?s)^.*(evaluating|signature for) rule: `)
	// So does that of a field which /scale cannot read.
	accessorError = regexp.MustCompile(`(?s)accessor error: .* is of the type`)
)

func refusalsOf(errs field.ErrorList) sets.Set[Refusal] {
	refusals := sets.New[Refusal]()
	for _, err := range errs {
		if strings.HasPrefix(err.Detail, rulesNotChecked) {
			continue
		}
		refusals.Insert(Refusal{
			Text:      AnyIndex(describe(err)),
			Field:     AnyIndex(err.Field),
			WrongType: isWrongType(err),
			Required:  err.Type == field.ErrorTypeRequired,
		})
	}
	return refusals
}

func isWrongType(err *field.Error) bool {
	return err.Type == field.ErrorTypeTypeInvalid && wrongType.MatchString(err.Detail)
}

// describe leaves out the offending value.
func describe(err *field.Error) string {
	path := strings.ReplaceAll(err.Field, "<nil>", "the object")
	detail := evaluationError.ReplaceAllString(err.Detail, "cannot evaluate rule: ")
	detail = accessorError.ReplaceAllString(detail, "is of the type")
	if err.Type == field.ErrorTypeTypeInvalid {
		detail, _, _ = strings.Cut(detail, `: "`)
	}
	if _, rest, found := strings.Cut(detail, " in body "); found {
		return path + " " + rest
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", path, err.Type, detail), ": ")
}
