package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A summary shows this many characters of a value, and of an error's message.
const (
	valueLimit   = 200
	messageLimit = 1000
)

// Enum gives "crash loop" for PARK_REASON_CRASH_LOOP, and "" for a zero value.
func Enum(e protoreflect.Enum) string {
	return enumWords(e.Descriptor(), e.Number())
}

// EnumChoices maps the words for each nonzero value of e's type to its number.
func EnumChoices(e protoreflect.Enum) map[string]protoreflect.EnumNumber {
	choices := map[string]protoreflect.EnumNumber{}
	values := e.Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		number := values.Get(i).Number()
		choices[enumWords(e.Descriptor(), number)] = number
	}
	return choices
}

func enumWords(enum protoreflect.EnumDescriptor, number protoreflect.EnumNumber) string {
	value := enum.Values().ByNumber(number)
	if number == 0 {
		return ""
	}
	if value == nil {
		return fmt.Sprintf("unknown (%d)", number)
	}
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	return words(strings.TrimPrefix(string(value.Name()), prefix))
}

func words(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", " "))
}

// Time gives t in the local zone, or "" if it is not set.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// Size gives a number of bytes, such as "1.5 MiB".
func Size(n uint64) string {
	return humanize.IBytes(n)
}

// State gives a workflow's state and the count of any extra effects. It adds why the workflow
// is parked, or that it is about to pause, or that no worker can run it.
func State(w *stepkeepv1.Workflow) string {
	state := Enum(w.GetState())
	if w.GetExtraEffects() > 0 {
		state += " with " + Count(w.GetExtraEffects(), "extra effect")
	}
	switch {
	case w.GetPark() != nil:
		return fmt.Sprintf("%s (%s)", state, Enum(w.GetPark().GetReason()))
	case w.GetPauseRequested():
		return state + " (pausing)"
	case w.GetNoWorker():
		return state + " (no worker)"
	}
	return state
}

// HasEnded says whether a workflow in this state has an outcome.
func HasEnded(state stepkeepv1.WorkflowState) bool {
	return state == stepkeepv1.WorkflowState_WORKFLOW_STATE_COMPLETED ||
		state == stepkeepv1.WorkflowState_WORKFLOW_STATE_FAILED ||
		state == stepkeepv1.WorkflowState_WORKFLOW_STATE_CANCELED
}

// Amount gives "40 of 60", or "40" if the total is unknown.
func Amount(p *stepkeepv1.Progress) string {
	switch {
	case p == nil:
		return ""
	case p.GetTotal() == 0:
		return fmt.Sprint(p.GetDone())
	}
	return fmt.Sprintf("%d of %d", p.GetDone(), p.GetTotal())
}

// Progress gives the amount and the agent's note.
func Progress(p *stepkeepv1.Progress) string {
	return join(": ", Amount(p), p.GetNote())
}

// Labels gives "a=1, b=2", in order of key.
func Labels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}

// Error gives a recorded error's code, message and details, abbreviated.
func Error(e *stepkeepv1.Error) string {
	return join(" ", join(": ", e.GetCode(), Abbreviate(e.GetMessage(), messageLimit)), Abbreviate(compact(e.GetDetailsJson()), valueLimit))
}

// Value gives the start of a value, and says whether that is all of it.
func Value(v *stepkeepv1.Value) (text string, whole bool) {
	switch kind := v.GetKind().(type) {
	case *stepkeepv1.Value_Json:
		all := compact(kind.Json)
		if start := Abbreviate(all, valueLimit); start != all {
			return fmt.Sprintf("%s (%s of JSON)", start, Size(uint64(len(kind.Json)))), false
		}
		return all, true
	case *stepkeepv1.Value_Data:
		all := string(kind.Data)
		start := Abbreviate(all, valueLimit/4)
		return fmt.Sprintf("%q (%s, raw)", start, Size(uint64(len(all)))), start == all
	case *stepkeepv1.Value_Blob:
		if kind.Blob.GetJson() {
			return fmt.Sprintf("(%s of JSON)", Size(kind.Blob.GetSize())), false
		}
		return fmt.Sprintf("(%s, raw)", Size(kind.Blob.GetSize())), false
	}
	return "", true
}

// Raw gives all of a value that is not JSON.
func Raw(data []byte) string {
	return fmt.Sprintf("%q (%s, raw)", data, Size(uint64(len(data))))
}

func compact(document string) string {
	var b bytes.Buffer
	if err := json.Compact(&b, []byte(document)); err != nil {
		return document
	}
	return b.String()
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}
