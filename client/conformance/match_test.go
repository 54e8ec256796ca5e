package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/canonical"
)

// encode and parse are for what the suite itself has made, or has already checked.
func encode(v any) []byte {
	document, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return document
}

func parse(document []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		panic(err)
	}
	return v
}

// rewrite returns a copy of a JSON value in which change has seen every part, innermost first.
func rewrite(key string, v any, change func(key string, v any) any) any {
	switch old := v.(type) {
	case object:
		members := object{}
		for key, member := range old {
			members[key] = rewrite(key, member, change)
		}
		v = members
	case []any:
		elements := []any{}
		for _, element := range old {
			elements = append(elements, rewrite("", element, change))
		}
		v = elements
	}
	return change(key, v)
}

// equal compares two values as JSON, in which 1.0 is 1 but no integer is rounded.
func equal(path string, got, want any) error {
	if reflect.DeepEqual(got, want) { // which spares a large value the rest
		return nil
	}
	g, err := canonical.JSON(encode(got))
	if err != nil {
		return err
	}
	w, err := canonical.JSON(encode(want))
	if err == nil && !bytes.Equal(g, w) {
		err = fmt.Errorf("%s is %.400s (%d bytes), want %.400s (%d bytes)", path, g, len(g), w, len(w))
	}
	return err
}

// wholeFields hold users' values, of which a pattern may leave nothing out.
var wholeFields = []string{"json", "details", "details_json", "argument"}

// like is equal, except that an object may have members that the pattern lacks.
func like(path string, got, pattern any) error {
	switch pattern := pattern.(type) {
	case object:
		if part, ok := pattern["$contains"].(string); ok {
			if text, _ := got.(string); !strings.Contains(text, part) {
				return fmt.Errorf("%s is %.400q, which lacks %q", path, got, part)
			}
			return nil
		}
		if members, ok := got.(object); ok {
			for key, want := range pattern {
				compare := like
				if slices.Contains(wholeFields, key) {
					compare = equal
				}
				if err := compare(path+"."+key, members[key], want); err != nil {
					return err
				}
			}
			return nil
		}
	case []any:
		if elements, ok := got.([]any); ok && len(elements) == len(pattern) {
			for i, want := range pattern {
				if err := like(fmt.Sprintf("%s[%d]", path, i), elements[i], want); err != nil {
					return err
				}
			}
			return nil
		}
	}
	return equal(path, got, pattern)
}

func TestAPatternMatchesOnlyWhatItDescribes(t *testing.T) {
	for _, c := range []struct {
		got, pattern string
		matches      bool
	}{
		{`{"a": 1.0, "b": 2}`, `{"a": 1}`, true},
		{`{"b": 2}`, `{"a": 1}`, false},
		{`null`, `{}`, false},
		{`9007199254740992`, `9007199254740993`, false},
		{`[1, 2]`, `[1]`, false},
		{`[{"a": 1, "b": 2}]`, `[{"b": 2}]`, true},
		{`[{"a": 1}]`, `[{"a": 2}]`, false},
		{`{"json": {"a": 1, "b": 2}}`, `{"json": {"a": 1}}`, false},
		{`"no card"`, `{"$contains": "card"}`, true},
		{`"no cash"`, `{"$contains": "card"}`, false},
	} {
		if err := like("it", parse([]byte(c.got)), parse([]byte(c.pattern))); (err == nil) != c.matches {
			t.Errorf("%s against %s gave %v", c.got, c.pattern, err)
		}
	}
}
