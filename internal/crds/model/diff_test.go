package model

import (
	"strings"
	"testing"
)

func TestChangedPaths(t *testing.T) {
	for name, c := range map[string]struct{ before, after, removed, altered string }{
		"another order":        {before: `{"a":1,"b":2}`, after: `{"b":2,"a":1}`},
		"a field goes":         {before: `{"a":{"b":{"c":1}}}`, after: `{"a":{}}`, removed: "a.b"},
		"a null goes":          {before: `{"a":null}`, after: `{}`, removed: "a"},
		"a field becomes null": {before: `{"a":1}`, after: `{"a":null}`, altered: "a"},
		"a field comes":        {before: `{}`, after: `{"a":{"b":1}}`, altered: "a"},
		"a list shifts":        {before: `{"a":[1,2]}`, after: `{"a":[2]}`, removed: "a[1]", altered: "a[0]"},
		"a map becomes a list": {before: `{"a":{"b":1}}`, after: `{"a":[1]}`, removed: "a.b", altered: "a[0]"},
		"a large integer":      {before: `{"a":9007199254740992}`, after: `{"a":9007199254740993}`, altered: "a"},
		"what any write changes": {
			before:  `{"apiVersion":"v1","metadata":{"resourceVersion":"1","managedFields":[{}],"generation":1}}`,
			after:   `{"apiVersion":"v2","metadata":{"resourceVersion":"2","generation":2}}`,
			altered: "metadata.generation",
		},
	} {
		removed, altered := ChangedPaths([]byte(c.before), []byte(c.after))
		if strings.Join(removed, " ") != c.removed || strings.Join(altered, " ") != c.altered {
			t.Errorf("%s: removed %q, altered %q", name, removed, altered)
		}
	}
}
