package workflow

import (
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// fieldsOf reads words of the form PATH=C, where the character C stands for a checksum.
func fieldsOf(words string) (fields []*pb.InputField) {
	for word := range strings.FieldsSeq(words) {
		path, checksum, _ := strings.Cut(word, "=")
		fields = append(fields, &pb.InputField{Path: path, Checksum: uint32(checksum[0])})
	}
	return fields
}

func TestAMismatchNamesTheInnermostFieldsThatDiffer(t *testing.T) {
	for _, c := range []struct{ recorded, asked, want string }{
		{"amount=1 to=1", "amount=2 to=1", `in its input, "amount" differs`},
		{"messages=1 messages[0]=1 messages[1]=1 messages[1].content=1", "messages=2 messages[0]=1 messages[1]=2 messages[1].content=2", `in its input, "messages[1].content" differs`},
		{"tools=1 tools[0]=1", "tools=2 tools[0]=1 tools[1]=1 tools[1].name=1", `in its input, "tools[1]" is new`},
		{"tools=1 tools[0]=1 tools[1]=1", "tools=2 tools[0]=1", `in its input, "tools" differs`},
		{"tool=1 tools=1", "tool=2 tools=2", `in its input, "tool" differs, "tools" differs`},
		{"[0]=1 [0].a=1", "[0]=2 [0].a=2 [1]=1", `in its input, "[0].a" differs, "[1]" is new`},
		{"a=1 b=1 c=1 d=1 e=1", "a=2 b=2 c=2 d=2 e=2", `in its input, "a" differs, "b" differs, "c" differs, and 2 more`},
		{"amount=1 to=1", "amount=1", "its input lacks a field that it had"},
		{"amount=1", "amount=1", ""},
		{"", "amount=1", ""},
		{"amount=1", "", ""},
	} {
		if got := differingFields(packFields(fieldsOf(c.recorded)), fieldsOf(c.asked)); got != c.want {
			t.Errorf("from %q to %q:\n got %s\nwant %s", c.recorded, c.asked, got, c.want)
		}
	}
}
