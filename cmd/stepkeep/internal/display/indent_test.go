package display

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAShallowDocumentIsIndentedInFull(t *testing.T) {
	document := []byte(`{"a\"{":[1,{},[],"\\",{"b":"[],:{}"}],"` + strings.Repeat("é", 60) + `":null}`)
	var want bytes.Buffer
	if err := json.Indent(&want, document, "", "  "); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(JSONLines(document), "\n"); got != want.String() {
		t.Errorf("got\n%s\nwant\n%s", got, &want)
	}
}

func TestADeepDocumentIsShownWholeAndHardlyGrows(t *testing.T) {
	nested := func(open, inside, end string, depth int) string {
		return strings.Repeat(open, depth) + inside + strings.Repeat(end, depth)
	}
	memory := &stepkeepv1.Approval{Kind: stepkeepv1.ApprovalKind_APPROVAL_KIND_MEMORY}
	for name, document := range map[string]string{
		"deep and wide": nested("[", strings.Repeat("0,", 5000)+"0", "]", 4000),
		"objects":       nested(`{"a":`, "1", "}", 9000),
		"too deep":      nested("[", "1", "]", 20_000),
		"long":          nested("[", strings.Repeat("0,", 1<<20)+"0", "]", 10),
	} {
		shown := strings.Join(JSONLines([]byte(document)), "\n")
		if len(shown) > len(document)+1000 || strings.Join(strings.Fields(shown), "") != document {
			t.Errorf("%s: %d bytes became %d, or changed", name, len(document), len(shown))
		}
		var out bytes.Buffer
		err := JSON(&out, nil, Member{Name: "state", Value: json.RawMessage(document)})
		if err != nil && name != "too deep" || out.Len() > len(document)+1000 {
			t.Errorf("%s: as a member, %d bytes became %d: %v", name, len(document), out.Len(), err)
		}
		diff := strings.Join(MemoryDiff(memory, []byte(`{"diff":[{"op":"add","path":"","value":`+document+`}]}`)), "\n")
		if len(diff) > len(document)+1000 {
			t.Errorf("%s: the diff of %d bytes has %d", name, len(document), len(diff))
		}
	}
}
