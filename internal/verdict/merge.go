package verdict

import (
	"reflect"
	"slices"
	"strings"
)

// MergeFields joins the findings that differ only in their field, so that a reader meets each cause once.
func MergeFields(findings []Finding) []Finding {
	var merged []Finding
	for _, finding := range findings {
		at := slices.IndexFunc(merged, finding.differsOnlyInField)
		if at < 0 {
			merged = append(merged, finding)
			continue
		}
		merged[at] = merged[at].withField(merged[at].Field + ", " + finding.Field)
	}
	return merged
}

func (f Finding) differsOnlyInField(other Finding) bool {
	return f.Field != "" && other.Field != "" && reflect.DeepEqual(f.withField(other.Field), other)
}

func (f Finding) withField(field string) Finding {
	f.Message = strings.Replace(f.Message, f.Field, field, 1)
	f.Field = field
	return f
}
