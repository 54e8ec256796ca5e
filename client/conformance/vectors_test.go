package conformance

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"testing"
)

type vectors struct {
	StepIDs []struct {
		Name  string
		Calls []vectorCall
	} `json:"step_ids"`
	InputHashes []struct{ Name, JSON, SHA256 string }          `json:"input_hashes"`
	BoundHashes []struct{ Name, Input, Action, SHA256 string } `json:"bound_hashes"`
	Errors      []struct {
		Name             string
		Raised, Recorded json.RawMessage
	}
}

type vectorCall struct {
	Step, Scope, Map, Race, Child, Checkpoint, Loop, Rewind string
	Memory, Namespace, Key, Value                           string
	To                                                      int
	Audit, Checkpoints                                      bool
	Inside                                                  []vectorCall
	Items, Branches, Turns                                  [][]vectorCall

	vectorRecord
	AwaitID string `json:"await_id"`
	Records []vectorRecord
}

type vectorRecord struct {
	ID, Kind, Parent string
	InputSHA256      string `json:"input_sha256"`
}

// vectorScenarios turns proto/vectors.json into scenarios, so that an agent needs nothing more for it.
func vectorScenarios(t *testing.T) (all []scenario) {
	document, err := os.ReadFile("../../proto/vectors.json")
	must(t, err)
	var v vectors
	must(t, json.Unmarshal(document, &v))
	if len(v.StepIDs) == 0 || len(v.InputHashes) == 0 || len(v.BoundHashes) == 0 || len(v.Errors) == 0 {
		t.Fatal("a kind of vector is missing")
	}
	for _, c := range v.StepIDs {
		all = append(all, scenario{Name: "vectors/step_ids/" + c.Name, Script: function{say("serve", "child", object{
			"workflow": function{}, "body": function{say("execute", "$id", object{"body": fromCalls(t, c.Calls), "want": nil})},
		})}})
	}
	oneStep := func(name string, call, record object) {
		sc := scenario{Name: "vectors/" + name, Workflow: function{say("run", "s", call)}, Ran: []string{"s"}, Journal: function{say("step", "s", object{"like": record})}}
		all = append(all, sc.scripted())
	}
	for _, c := range v.InputHashes {
		oneStep("input_hashes/"+c.Name, object{"input": json.RawMessage(c.JSON)}, object{"input_hash": unhex(t, c.SHA256)})
	}
	for _, c := range v.BoundHashes {
		call := object{"approval": object{"action": json.RawMessage(c.Action)}, "meanwhile": function{say("decide", "approve", nil)}}
		if c.Input != "" {
			call["input"] = json.RawMessage(c.Input)
		}
		oneStep("bound_hashes/"+c.Name, call, object{"input_hash": unhex(t, c.SHA256)})
	}
	for _, c := range v.Errors {
		e := vectorError(c.Recorded)
		oneStep("errors/"+c.Name, object{"body": function{say("fail", vectorError(c.Raised), nil)}, "error": e},
			object{"error": object{"code": e["code"], "message": e["message"], "details_json": e["details"]}})
	}
	return all
}

func vectorError(document json.RawMessage) object {
	e := parse(document).(object)
	text, _ := e["details"].(string)
	e["details"] = parse([]byte(cmp.Or(text, "null")))
	return e
}

func unhex(t *testing.T, digits string) []byte {
	b, err := hex.DecodeString(digits)
	must(t, err)
	return b
}

// fromCalls returns the statements that make the calls and check their IDs.
func fromCalls(t *testing.T, calls []vectorCall) function {
	var f function
	add := func(verb string, name any, fields object) { f = append(f, say(verb, name, fields)) }
	for _, c := range calls {
		fields := object{}
		if c.Audit {
			fields["audit"] = function{say("return", object{"passed": true}, nil)}
		}
		switch {
		case c.Scope != "":
			add("scope", c.Scope, object{"body": fromCalls(t, c.Inside)})
		case c.Map != "":
			var items []int
			for i := range c.Items {
				items = append(items, i)
			}
			add("map", c.Map, object{"items": items, "limit": 1, "body": byArgument(t, c.Items, func(int) any { return nil })})
		case c.Race != "":
			var branches []function
			for _, calls := range c.Branches { // none may end, and stop the others, before all have played
				branches = append(branches, append(fromCalls(t, calls), say("meet", c.ID, object{"count": len(c.Branches)})))
			}
			add("race", c.Race, object{"branches": branches})
		case c.Child != "":
			add("child", c.Child, object{"workflow_name": "child"})
			add("step", c.AwaitID, object{"like": object{"kind": "STEP_KIND_AWAIT_CHILD"}})
		case c.Checkpoint != "":
			fields["state"] = 0
			add("checkpoint", c.Checkpoint, fields)
		case c.Loop != "":
			fields["state"], fields["body"] = 0, byArgument(t, c.Turns, func(i int) any { return object{"state": i + 1, "done": i+1 == len(c.Turns)} })
			add("loop", c.Loop, fields)
		case c.Rewind != "":
			add("rewind", c.Rewind, object{"note": "", "error": object{"code": "not_found"}})
		case c.Checkpoints:
			add("checkpoints", nil, nil)
		case c.Memory != "":
			add("memory", c.Memory, object{"namespace": c.Namespace, "key": c.Key, "to": c.To, "value": json.RawMessage(cmp.Or(c.Value, "null"))})
		default:
			add("run", c.Step, object{"body": append(fromCalls(t, c.Inside), say("saw", object{"step": c.ID}, nil))})
		}
		if c.InputSHA256 != "" {
			add("step", c.ID, object{"like": object{"input_hash": unhex(t, c.InputSHA256)}})
		}
		for _, r := range c.Records {
			add("step", r.ID, object{"like": object{"kind": r.Kind, "parent_step_id": r.Parent, "input_hash": unhex(t, r.InputSHA256)}})
		}
	}
	return f
}

// byArgument returns a function that makes the calls of the list that its argument numbers.
func byArgument(t *testing.T, lists [][]vectorCall, result func(i int) any) (f function) {
	for i, calls := range lists {
		for _, s := range append(fromCalls(t, calls), say("return", result(i), nil)) {
			s.fields = maps.Collect(maps.All(s.fields))
			s.fields["when"] = object{"argument": i}
			f = append(f, s)
		}
	}
	return f
}
