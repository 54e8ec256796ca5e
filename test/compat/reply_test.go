package compat

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A reading is a call that changes nothing, and what the release that wrote the
// fixture replied.
type reading struct {
	Method  string `json:"method"`
	Request string `json:"request"`
	// Workflow is the one that it is about, if any.
	Workflow string         `json:"workflow,omitempty"`
	Reply    map[string]any `json:"reply"`
}

// describe returns readings of all that the store holds, as JSON Lines.
func (r *rig) describe() []byte {
	var file bytes.Buffer
	var id string
	read := func(method, request string, args ...any) proto.Message {
		request = fmt.Sprintf(request, args...)
		reply := r.call(method, request)
		check(r.T, json.NewEncoder(&file).Encode(reading{method, request, id, r.document(reply)}))
		return reply
	}
	for _, n := range read("ListNamespaces", "").(*pb.ListNamespacesResponse).GetNamespaces() {
		read("WatchMemory", "namespace:%q", n.GetName())
		read("ListMemory", "namespace:%q", n.GetName())
	}
	read("ListApprovals", "")
	read("ListWorkflows", `name:"nightly"`)
	read("ListWorkflows", `labels{key:"team" value:"payments"}`)
	for _, w := range r.workflows() {
		id = w.GetWorkflowId()
		read("GetWorkflow", "%s", of(id))
		read("ListEvents", "%s", of(id))
		read("ListCheckpoints", "%sinclude_set_aside:true", of(id))
		for _, step := range r.call("ListSteps", of(id)+"include_set_aside:true").(*pb.ListStepsResponse).GetSteps() {
			read("GetStep", "%sstep_id:%q generation:%d", of(id), step.GetStepId(), step.GetGeneration())
			if approval := step.GetApprovalId(); approval != "" {
				read("GetApproval", "approval_id:%q", approval)
			}
		}
	}
	return file.Bytes()
}

// document returns a reply as JSON, with digests in place of large values.
func (r *rig) document(reply proto.Message) (doc map[string]any) {
	reply = proto.Clone(reply)
	visit(reply, func(m proto.Message) {
		if v, ok := m.(*pb.Value); ok && len(v.GetData()) > 1024 {
			digest := sha256.Sum256(v.GetData())
			v.Kind = &pb.Value_Data{Data: digest[:]}
		}
	})
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(reply)
	check(r.T, err)
	check(r.T, json.Unmarshal(text, &doc))
	return doc
}

func readings(t *testing.T, fixture string) (all []reading) {
	file, err := os.ReadFile(filepath.Join(fixture, repliesFile))
	check(t, err)
	for line := range bytes.Lines(file) {
		var one reading
		check(t, json.Unmarshal(line, &one))
		all = append(all, one)
	}
	if len(all) == 0 {
		t.Fatalf("%s is empty", repliesFile)
	}
	return all
}

// known returns got without the fields that want lacks, which a later release has added.
func known(got, want any) any {
	switch got := got.(type) {
	case map[string]any:
		fields, _ := want.(map[string]any)
		kept := map[string]any{}
		for name, value := range fields {
			kept[name] = known(got[name], value)
		}
		return kept
	case []any:
		items, _ := want.([]any)
		for i := range min(len(got), len(items)) {
			got[i] = known(got[i], items[i])
		}
	}
	return got
}
