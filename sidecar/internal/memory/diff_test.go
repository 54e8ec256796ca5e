package memory

import (
	"encoding/json"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

func TestTheApproverSeesEveryChange(t *testing.T) {
	whole := func(before, after string) [3]string {
		return [3]string{before, after, `[{"op":"replace","path":"","old":` + before + `,"value":` + after + `}]`}
	}
	under := func(key, items string) string { return `{"` + key + `":[` + items + `]}` }
	long, deep := strings.Repeat("k", 100_000), strings.Repeat("[", 5000)+"%"+strings.Repeat("]", 5000)
	for name, c := range map[string][3]string{
		"a new key":                 {``, `{"a":1}`, `[{"op":"add","path":"","value":{"a":1}}]`},
		"a deletion":                {`null`, ``, `[{"op":"remove","path":"","old":null}]`},
		"another layout":            {`{"a":1,"b":2}`, `{ "b": 2, "a": 1 }`, `[]`},
		"integers beyond a float":   {`{"n":9007199254740992}`, `{"n":9007199254740993}`, `[{"op":"replace","path":"/n","old":9007199254740992,"value":9007199254740993}]`},
		"numbers beyond any float":  {`[1e999]`, `[2e999]`, `[{"op":"replace","path":"/0","old":1e999,"value":2e999}]`},
		"a number becomes a string": {`{"n":1}`, `{"n":"1"}`, `[{"op":"replace","path":"/n","old":1,"value":"1"}]`},
		"to and from null":          {`{"a":null,"b":1}`, `{"a":1,"b":null}`, `[{"op":"replace","path":"/a","old":null,"value":1},{"op":"replace","path":"/b","old":1,"value":null}]`},
		"null is not absent":        {`{"a":null}`, `{"b":null}`, `[{"op":"remove","path":"/a","old":null},{"op":"add","path":"/b","value":null}]`},
		"an array grows":            {`[1]`, `[1,2]`, `[{"op":"add","path":"/-","value":2}]`},
		"an array shrinks":          {`[1,2,3]`, `[1]`, `[{"op":"remove","path":"/1","old":2},{"op":"remove","path":"/1","old":3}]`},
		"an array is reordered":     {`[1,2]`, `[2,1]`, `[{"op":"replace","path":"/0","old":1,"value":2},{"op":"replace","path":"/1","old":2,"value":1}]`},
		"keys like paths":           {`{"a/~":"<"}`, `{"a/~":">"}`, `[{"op":"replace","path":"/a~1~0","old":"<","value":">"}]`},
		"an empty key":              {`{"":1}`, `{"":2}`, `[{"op":"replace","path":"/","old":1,"value":2}]`},
		"another type":              whole(`[]`, `{}`),
		"a scalar":                  whole(`null`, `false`),
		"a key is repeated":         whole(`{"to":"a"}`, `{"to":"b","to":"a"}`),
		"a key was repeated":        whole(`{"to":"b","to":"a"}`, `{"to":"a"}`),
		"lone surrogates":           whole(`["\ud800"]`, `["\ud801"]`),
		"long paths":                whole(under(long, strings.Repeat("1,", 50)+"1"), under(long, strings.Repeat("2,", 50)+"2")),
		"deep paths":                whole(strings.Replace(deep, "%", "1", 1), strings.Replace(deep, "%", "2", 1)),
	} {
		t.Run(name, func(t *testing.T) {
			d := &Draft{WriteStaged: &pb.WriteStaged{}}
			if c[1] != "" {
				d.Value = txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte(c[1]))
			}
			var action struct {
				Delete bool
				Diff   json.RawMessage
			}
			if err := json.Unmarshal(describe(d, c[0]).Bytes, &action); err != nil {
				t.Fatal(err)
			}
			if string(action.Diff) != c[2] || action.Delete != (c[1] == "") {
				t.Errorf("got delete %t and %.300s\nwant %.300s", action.Delete, action.Diff, c[2])
			}
		})
	}
}
