package model

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestConvertOwnership(t *testing.T) {
	const port = `"k:{\"name\":\"web\"}"`
	for name, c := range map[string]struct{ owned, from, to, want, lost string }{
		"nothing moves":     {`{"f:size":{}}`, `{"size":1}`, `{"size":1,"new":1}`, `{"f:size":{}}`, ""},
		"renamed":           {`{"f:color":{},"f:size":{}}`, `{"size":1,"color":"red"}`, `{"width":1,"color":"red"}`, `{"f:color":{},"f:width":{}}`, ""},
		"moved down":        {`{"f:size":{}}`, `{"size":1}`, `{"box":{"width":1}}`, `{"f:box":{"f:width":{}}}`, ""},
		"moved up":          {`{"f:box":{".":{},"f:size":{}}}`, `{"box":{"size":1}}`, `{"width":1}`, `{"f:width":{}}`, ""},
		"a list is renamed": {`{"f:ports":{` + port + `:{}}}`, `{"ports":[{"name":"web"}]}`, `{"listeners":[{"name":"web"}]}`, `{"f:listeners":{` + port + `:{}}}`, ""},
		"within an item": {`{"f:ports":{` + port + `:{"f:port":{}}}}`, `{"ports":[{"name":"db","port":80},{"name":"web","port":80}]}`,
			`{"ports":[{"name":"db","number":80},{"name":"web","number":80}]}`, `{"f:ports":{` + port + `:{"f:number":{}}}}`, ""},
		"dropped":                  {`{"f:color":{},"f:size":{}}`, `{"size":1,"color":"red"}`, `{"size":1}`, `{"f:size":{}}`, ""},
		"equal values, same names": {`{"f:min":{}}`, `{"min":1,"max":1}`, `{"range":{"min":1,"max":1}}`, `{"f:range":{"f:min":{}}}`, ""},
		"equal values":             {`{"f:min":{}}`, `{"min":1,"max":1}`, `{"low":1,"high":1}`, `{"f:min":{}}`, "spec.min"},
		"the value changes":        {`{"f:seconds":{}}`, `{"seconds":60}`, `{"period":"1m"}`, `{"f:seconds":{}}`, "spec.seconds"},
		"the old version is gone":  {`{"f:color":{},"f:size":{}}`, "", `{"width":1,"color":"red"}`, `{"f:color":{},"f:size":{}}`, "spec.size"},
	} {
		var from []byte
		if c.from != "" {
			from = []byte(`{"spec":` + c.from + `}`)
		}
		got, lost, err := ConvertOwnership(metav1.NewFieldsV1(`{"f:spec":`+c.owned+`}`), from, []byte(`{"spec":`+c.to+`}`))
		if err != nil || got.GetRawString() != `{"f:spec":`+c.want+`}` || strings.Join(lost, " ") != c.lost {
			t.Errorf("%s: %s, lost %v: %v", name, got, lost, err)
		}
	}
}
