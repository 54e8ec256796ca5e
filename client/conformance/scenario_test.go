package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

type object = map[string]any

type scenario struct {
	Name string
	// Pairs has it played by every two languages as well.
	Pairs bool
	// Needs is what a language must have to play it, if anything.
	Needs    string
	Workflow function
	// Script says what happens. Without one, the workflow runs and is then replayed.
	Script function
	// Ran lists the bodies of that first run, and Journal is played after the replay.
	Ran     []string
	Journal function
}

// A function is what the SDK calls back: a workflow, a body, a turn and so on.
type function []*statement

// A statement is a call for an agent to make, or an action of the driver.
type statement struct {
	verb string
	name any
	// fields holds JSON values, functions, and a race's list of functions.
	fields object
	where  string
}

func say(verb string, name any, fields object) *statement {
	return &statement{verb, name, fields, fmt.Sprintf("%s %.60v", verb, name)}
}

var functionFields = []string{"body", "reconcile", "audit", "workflow", "meanwhile"}

func (s *statement) UnmarshalYAML(n *yaml.Node) (err error) {
	if n.Kind != yaml.MappingNode || len(n.Content) == 0 {
		return fmt.Errorf("line %d: a statement is a mapping whose first key is its verb", n.Line)
	}
	*s = *say(n.Content[0].Value, jsonValue(n.Content[1]), object{})
	s.where = fmt.Sprintf("line %d, %s", n.Line, s.where)
	for pair := range slices.Chunk(n.Content[2:], 2) {
		switch key, value := pair[0].Value, pair[1]; {
		case slices.Contains(functionFields, key):
			s.fields[key], err = decodeNode[function](value)
		case key == "branches":
			s.fields[key], err = decodeNode[[]function](value)
		case key == "returns":
			s.fields["body"], s.fields["want"] = function{say("return", jsonValue(value), nil)}, jsonValue(value)
		default:
			s.fields[key] = jsonValue(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func decodeNode[T any](n *yaml.Node) (v T, err error) {
	err = n.Decode(&v)
	return v, err
}

// jsonValue keeps each number as it is spelled, which decoding into any would not.
func jsonValue(n *yaml.Node) any {
	if n.Alias != nil {
		return jsonValue(n.Alias)
	}
	switch n.ShortTag() {
	case "!!map":
		members := object{}
		for pair := range slices.Chunk(n.Content, 2) {
			members[pair[0].Value] = jsonValue(pair[1])
		}
		return members
	case "!!seq":
		elements := []any{}
		for _, element := range n.Content {
			elements = append(elements, jsonValue(element))
		}
		return elements
	case "!!int", "!!float":
		return json.Number(n.Value)
	case "!!bool":
		return n.Value == "true"
	case "!!null":
		return nil
	}
	return n.Value
}

func readScenarios(t *testing.T) (all []scenario) {
	files, err := os.ReadDir("scenarios")
	must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join("scenarios", file.Name()))
		must(t, err)
		var some []scenario
		d := yaml.NewDecoder(bytes.NewReader(text))
		d.KnownFields(true)
		if err := d.Decode(&some); err != nil {
			t.Fatalf("%s: %v", file.Name(), err)
		}
		for _, sc := range some {
			sc.Name = strings.TrimSuffix(file.Name(), ".yaml") + "/" + sc.Name
			all = append(all, sc.scripted())
		}
	}
	return all
}

// scripted gives a scenario that has no script the usual one. A failure at the
// very end leaves the workflow to be replayed, with no process lost.
func (sc scenario) scripted() scenario {
	if sc.Script != nil {
		return sc
	}
	end := object{"code": "end", "message": "of the first run"}
	body := append(slices.Clone(sc.Workflow), say("fail", end, object{"when": object{"pass": 1}}), say("return", "replayed", nil))
	sc.Script = append(function{
		say("execute", "$id", object{"body": body, "error": end}),
		say("ran", append([]string{}, sc.Ran...), nil),
		say("rpc", "ResumeWorkflow", object{"keep_failures": true}),
		say("execute", "$id", object{"body": body, "agent": "second", "want": "replayed"}),
		say("ran", []string{}, nil),
	}, sc.Journal...)
	return sc
}

// each visits the statements of f and of the functions inside it.
func (f function) each(visit func(*statement)) {
	for _, s := range f {
		visit(s)
		for _, field := range s.fields {
			inner, _ := field.([]function)
			if one, ok := field.(function); ok {
				inner = []function{one}
			}
			for _, f := range inner {
				f.each(visit)
			}
		}
	}
}
