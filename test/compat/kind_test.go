package compat

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// keyKinds are the first letters of the keys in docs/internals/storage.md.
var keyKinds = map[string]string{
	"entry ": "wsoaceknlpbrdzyuqh", "entry q": "txngrkfij", "entry u": "grwskazo",
	"memory ": "wmvxu", "memory u": "mv", "index ": "wotnrapm", "index w": "anlx", "chunk ": "cv",
}

var enumKinds = []protoreflect.Enum{pb.WorkflowState(0), pb.ParkReason(0), pb.StepKind(0), pb.StepState(0), pb.ApprovalKind(0),
	pb.PayloadKind(0)}

// kinds returns the names of the fields, the values of enums and the kinds of keys in the store.
func (r *rig) kinds() map[string]bool {
	found := map[string]bool{}
	note := func(m proto.Message) {
		for field, value := range m.ProtoReflect().Range {
			found[string(field.FullName())] = true
			if field.Enum() != nil && !field.IsList() {
				found[string(field.Enum().Values().ByNumber(value.Enum()).FullName())] = true
			}
		}
	}
	scan := func(name, log string, space journal.Space) {
		for pair, err := range r.store.Scan(r.ctx, journal.Range{Log: log, Space: space}) {
			check(r.T, err)
			found[name+pair.Key[:1]], found[name+pair.Key[:min(2, len(pair.Key))]] = true, true
		}
	}
	scan("index ", "", journal.Index)
	for _, record := range r.records() {
		visit(record, note)
		if id := record.GetBegin().GetWorkflowId(); id != "" {
			visit(r.call("GetWorkflow", of(id)), note)
			visit(r.call("ListSteps", of(id)), note)
			scan("entry ", id, journal.Entries)
			scan("chunk ", id, journal.Chunks)
		} else if name := record.GetBegin().GetNamespace(); name != "" {
			scan("memory ", "\x01"+name, journal.Entries)
		}
	}
	// An event is listed without its hints, so they show only on a value.
	if found["stepkeep.v1.Value.hints"] {
		found["stepkeep.v1.Change.value_hints"] = true
	}
	return found
}

func wantEveryKind(t *testing.T, found map[string]bool) {
	t.Helper()
	var want []string
	events := new(pb.Change).ProtoReflect().Descriptor().Fields()
	for i := range events.Len() {
		want = append(want, string(events.Get(i).FullName()))
	}
	for _, enum := range enumKinds {
		values := enum.Descriptor().Values()
		for i := 1; i < values.Len(); i++ {
			want = append(want, string(values.Get(i).FullName()))
		}
	}
	for prefix, letters := range keyKinds {
		for _, letter := range letters {
			want = append(want, prefix+string(letter))
		}
	}
	for _, kind := range want {
		if !found[kind] {
			t.Errorf("there is no %s; have testdata/calls.txt make one, then run: make fixture", kind)
		}
	}
}
