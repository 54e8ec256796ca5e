package display

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// FillMemories adds a row for each version of a key.
func FillMemories(t *Table, memories []*stepkeepv1.Memory) {
	t.Row("KEY", "VERSION", "CHANGE", "SIZE", "WRITTEN", "BY", "WORKFLOW", "APPROVAL")
	for _, m := range memories {
		t.Row(m.GetKey(), fmt.Sprint(m.GetVersion()), memoryVerb(m), when(!m.GetDeleted(), Size(m.GetSize())), Time(m.GetTime()),
			m.GetActor(), m.GetWorkflowId(), m.GetApprovalId())
	}
	t.DropIfEmpty("WORKFLOW", "APPROVAL")
}

// MemoryChange writes one line for a change, in the columns of Event.
func MemoryChange(w io.Writer, m *stepkeepv1.Memory) {
	Line(w, eventLine, m.GetSequence(), Time(m.GetTime()), m.GetActor(),
		join(": ", memoryChange(m), Abbreviate(compact(m.GetJson()), valueLimit)))
}

func memoryChange(m *stepkeepv1.Memory) string {
	return fmt.Sprintf("key %s version %d", quoted(m.GetKey()), m.GetVersion()) + inParens(memoryVerb(m))
}

func memoryVerb(m *stepkeepv1.Memory) string {
	return cmp.Or(join(", ", when(m.GetDeleted(), "delete"), labeled("revert to", nonzero(m.GetRevertsTo()))), "put")
}

// Governance says whether a namespace is governed, and what follows.
func Governance(governed bool) string {
	if governed {
		return "governed: writes wait for approval"
	}
	return "not governed: writes take effect at once"
}

// MemoryDiff gives all of a memory approval's action: a heading, then the old and the new
// value at each path. It returns nil for any other action.
func MemoryDiff(a *stepkeepv1.Approval, action []byte) []string {
	var write struct {
		Namespace, Key string
		BaseVersion    uint64 `json:"base_version"`
		Delete         bool
		Diff           []struct {
			Op, Path   string
			Old, Value json.RawMessage
		}
	}
	if a.GetKind() != stepkeepv1.ApprovalKind_APPROVAL_KIND_MEMORY {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(action))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&write); err != nil {
		return nil
	}
	verb := "write"
	if write.Delete {
		verb = "delete"
	}
	base := cmp.Or(labeled("now at version", nonzero(write.BaseVersion)), "new")
	heading := fmt.Sprintf("%s key %q in namespace %q", verb, write.Key, write.Namespace)
	text := []string{heading + inParens(base, when(len(write.Diff) == 0, "the same value"))}
	add := func(sign, path string, value json.RawMessage) {
		if value == nil {
			return
		}
		for _, line := range JSONLines(value) {
			text = append(text, sign+" "+when(path != "", path+": ")+line)
			path = "" // Only the first line shows the path.
		}
	}
	for _, edit := range write.Diff {
		// Quote a path that could otherwise be read as a shorter path and its value.
		if strings.ContainsAny(edit.Path, ` :"`) {
			edit.Path = strconv.Quote(edit.Path)
		}
		add("-", edit.Path, edit.Old)
		add("+", edit.Path, edit.Value)
	}
	return text
}

// describeMemory describes an event of memory, and gives "" for any other.
func describeMemory(e *stepkeepv1.Event) string {
	switch kind := e.GetChange().GetKind().(type) {
	case *stepkeepv1.Change_WriteStaged:
		c := kind.WriteStaged
		return fmt.Sprintf("a write to key %s in namespace %s was staged", quoted(c.GetKey()), quoted(c.GetNamespace())) +
			inParens(labeled("against version", nonzero(c.GetBaseVersion())), labeled("revert to", nonzero(c.GetRevertsTo())),
				payload("value", e))
	case *stepkeepv1.Change_MemoryWritten:
		if kind.MemoryWritten.GetMemory() == nil {
			return "a request found nothing to delete"
		}
		return memoryChange(kind.MemoryWritten.GetMemory())
	case *stepkeepv1.Change_GovernanceSet:
		return "namespace is " + Governance(kind.GovernanceSet.GetGoverned())
	}
	return ""
}
