package display

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/reflect/protoreflect"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestEscapeSpellsOutOnlyWhatATerminalWouldActOn(t *testing.T) {
	for text, want := range map[string]string{
		"a\x1b[2Jb\r\n\t\x00\x7f":        `a\x1b[2Jb\r\n\t\x00\x7f`,
		"\u009b\u202e\u2066\u200f\u2028": `\u009b\u202e\u2066\u200f\u2028`,
		"\xff\xe6\x94":                   `\xff\xe6\x94`,
		"Zoë \"支払い\" \\ \ufffd":          "Zoë \"支払い\" \\ \ufffd",
		"👩\u200d💻":                       "👩\u200d💻",
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestTableAlignsByWidthOnScreen(t *testing.T) {
	long := strings.Repeat("x", maxColumnWidth+1)
	var table Table
	table.Row("ID", "STATE")
	table.Row("注文-7", "wide")
	table.Row("Zoe\u0308", "combining")
	table.Row("a\nb", "")
	table.Row(long, "pushed along")
	var got strings.Builder
	if err := table.Write(&got); err != nil {
		t.Fatal(err)
	}
	want := "ID      STATE\n" +
		"注文-7  wide\n" +
		"Zoe\u0308     combining\n" +
		"a\\nb    -\n" +
		long + "  pushed along\n"
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestJSONHasNoRawControlsAndKeepsTheText(t *testing.T) {
	const note = "é\x1b\u009b\u202e\U000e0041"
	var got strings.Builder
	if err := JSONLine(&got, &stepkeepv1.Progress{Done: 4, Note: note}); err != nil {
		t.Fatal(err)
	}
	if want := `{"done":"4","total":"0","note":"é\u001b\u009b\u202e\udb40\udc41"}` + "\n"; got.String() != want {
		t.Errorf("got %s, want %s", got.String(), want)
	}
	var back struct{ Note string }
	if err := json.Unmarshal([]byte(got.String()), &back); err != nil || back.Note != note {
		t.Errorf("read back %q, %v", back.Note, err)
	}
}

func TestEveryKindOfEventHasWords(t *testing.T) {
	kinds := (&stepkeepv1.Change{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	seen := map[string]protoreflect.Name{}
	firstCheckpointKind := kinds.ByName("checkpoint_saved").Number()
	for i := range kinds.Len() {
		change := &stepkeepv1.Change{}
		change.ProtoReflect().Mutable(kinds.Get(i))
		text := Describe(&stepkeepv1.Event{Change: change})
		if other, ok := seen[text]; ok || text == "" {
			t.Errorf("%s reads %q, as does %q", kinds.Get(i).Name(), text, other)
		}
		// With no fields set, some wordings are just the kind's name.
		if kinds.Get(i).Number() >= firstCheckpointKind && text == describeAny(change.ProtoReflect()) {
			t.Errorf("%s has no wording of its own", kinds.Get(i).Name())
		}
		seen[text] = kinds.Get(i).Name()
	}
}

func TestEventWithNoWordingShowsItsKindAndFields(t *testing.T) {
	change := &stepkeepv1.Change{Kind: &stepkeepv1.Change_LateOutcome{LateOutcome: &stepkeepv1.LateOutcome{StepId: "charge", Attempt: 2}}}
	if got, want := describeAny(change.ProtoReflect()), `late outcome {"step_id":"charge","attempt":2}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := Describe(&stepkeepv1.Event{}); !strings.Contains(got, "newer stepkeep") {
		t.Errorf("an unknown kind reads %q", got)
	}
	if got := Enum(stepkeepv1.WorkflowState(99)); got != "unknown (99)" {
		t.Errorf("an unknown state reads %q", got)
	}
}
