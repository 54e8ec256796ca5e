package schema_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/schema"
)

type (
	Base struct{ ID int }
	Word string
	tree struct{ Kids []tree }
)

func TestOfAllowsWhatATypeEncodesAndRefusesWhatItCannotDecode(t *testing.T) {
	for name, c := range map[string]struct {
		right any
		wrong []string
	}{
		"bool":      {true, []string{`"yes"`, `1`, `null`}},
		"int":       {-1 << 63, []string{`1.5`, `"1"`, `1e30`, `-1e30`}},
		"uint8":     {uint8(255), []string{`256`, `-1`}},
		"uint64":    {uint64(1<<64 - 1), []string{`-1`, `1e30`}},
		"pointer":   {new(3), []string{`"3"`, `1e30`}},
		"duration":  {time.Hour, []string{`"1h"`}},
		"time":      {time.Date(2031, 12, 31, 23, 59, 59, 5, time.FixedZone("", -9000)), []string{`"tomorrow"`, `"2031-12-31"`, `"2031-13-01T00:00:00Z"`}},
		"array":     {[2]int{1, 2}, []string{`[1]`, `[1,2,3]`}},
		"nil maps":  {[]struct{ M map[string]int }{{}, {map[string]int{"a": 1}}}, []string{`[{"M":{"a":"1"}}]`, `[{"M":3}]`}},
		"embedding": {struct{ Base }{}, []string{`{"Base":{"ID":1}}`, `{}`}},
		"tags": {struct {
			A int    `json:"a"`
			B string `json:"b,omitempty"`
			C []byte `json:"-"`
			D any
			E *time.Time `json:"string"`
		}{D: "anything"}, []string{`{"D":1,"string":null}`, `{"a":1,"D":1,"string":null,"C":""}`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := schema.Of(reflect.TypeOf(c.right))
			right, _ := json.Marshal(c.right)
			if err := schema.Fit(s, string(right)); err != nil {
				t.Fatalf("%s does not fit %q: %v", right, s, err)
			}
			for _, wrong := range append(c.wrong, "not JSON") {
				if schema.Fit(s, wrong) == nil {
					t.Errorf("%s fits %s", wrong, s)
				}
			}
		})
	}
}

func TestOfGivesNoSchemaWhereFieldsDoNotTell(t *testing.T) {
	for _, v := range []any{
		[]byte{}, json.RawMessage{}, json.Number(""), big.NewInt(1), netip.Addr{}, tree{}, map[int]string{}, make(chan int),
		[]struct{ Scan []byte }{},
		[]struct{ time.Time }{},
		[]struct{ Word }{},
		[]struct{ *Base }{},
		[]struct {
			Base `json:"base"`
		}{},
		[]struct {
			N int `json:"n,string"`
		}{},
	} {
		if s := schema.Of(reflect.TypeOf(v)); s != "" {
			t.Errorf("%T has the schema %s", v, s)
		}
	}
}

func TestCheckRefusesASchemaThatCannotBeUsed(t *testing.T) {
	for document, want := range map[string]string{
		`{"type":`:                    "JSON",
		`{"$ref":"#"}`:                "$ref",
		`{"pattern":"("}`:             "pattern",
		`{"items":{"\u0024ref":"#"}}`: "$ref",
		`{"title":"` + strings.Repeat("x", 16<<10) + `"}`: "16384",
	} {
		if err := schema.Check(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gives %v, want an error that says %q", document, err, want)
		}
	}
}

func TestASchemaTooDeepToValidateIsRefused(t *testing.T) {
	nested := func(depth int) string {
		return strings.Repeat(`{"items":`, depth-1) + "{}" + strings.Repeat("}", depth-1)
	}
	if err := schema.Check(nested(100)); err != nil {
		t.Error(err)
	}
	if err := schema.Check(nested(101)); err == nil {
		t.Error("a schema that nests 101 deep was accepted")
	}
}
