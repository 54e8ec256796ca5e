// Package schema checks a person's answer against the JSON Schema that the agent
// gave with its question, so that a mistyped answer is refused when it is made.
package schema

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/stepkeep/stepkeep/internal/limit"
)

// A reference can make a cycle, which the validator would follow for ever.
var reference = regexp.MustCompile(`"\$(ref|dynamicRef)":`)

// maxDepth bounds the validator's memory, which grows with the cube of a schema's depth.
const maxDepth = 100

// depth returns how deep a document nests, as far as it is valid.
func depth(document string) (deepest int) {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	level := 0
	for {
		token, err := decoder.Token()
		if err != nil {
			return deepest
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			level++
			deepest = max(deepest, level)
		case json.Delim('}'), json.Delim(']'):
			level--
		}
	}
}

func resolve(document string) (*jsonschema.Resolved, error) {
	if err := limit.Size("it", len(document), limit.Schema); err != nil {
		return nil, err
	}
	if depth(document) > maxDepth {
		return nil, fmt.Errorf("it nests more than %d deep", maxDepth)
	}
	s := &jsonschema.Schema{}
	if err := json.Unmarshal([]byte(document), s); err != nil {
		return nil, err
	}
	plain, err := json.Marshal(s)
	if err != nil || reference.Match(plain) {
		return nil, errors.New("it has a $ref, which is not supported")
	}
	return s.Resolve(nil)
}

// Check refuses a schema that Fit could not use.
func Check(schema string) error {
	_, err := resolve(schema)
	return err
}

// Fit refuses a document that the schema does not allow.
func Fit(schema, document string) error {
	resolved, err := resolve(schema)
	if err != nil {
		return err
	}
	var instance any
	if err := json.Unmarshal([]byte(document), &instance); err != nil {
		return errors.New("it must be JSON")
	}
	return resolved.Validate(instance)
}

const rfc3339 = `^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`

// Of returns the schema of a Go type, or "" if its fields do not tell what its
// JSON looks like. A wrong schema would refuse every right answer.
func Of(t reflect.Type) string {
	times := map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[time.Time](): {Type: "string", Pattern: rfc3339}}
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: times})
	if err != nil || decodesItself(t) {
		return ""
	}
	followGo(s)
	document, err := json.Marshal(s)
	if err != nil || Check(string(document)) != nil || !allowsZero(string(document), t) {
		return ""
	}
	return string(document)
}

// allowsZero tests a type's schema against the type's zero value, unless that is null.
func allowsZero(schema string, t reflect.Type) bool {
	zero, err := json.Marshal(reflect.New(t).Interface())
	if err != nil {
		return false
	}
	return string(zero) == "null" || Fit(schema, string(zero)) == nil
}

// followGo makes a schema agree with encoding/json. It lets a map be null, as a nil one is, and keeps integers within 64 bits.
func followGo(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	isMap := s.AdditionalProperties != nil && s.AdditionalProperties.Not == nil
	if isMap {
		s.Type = ""
		s.Types = []string{"null", "object"}
	}
	isInteger := s.Type == "integer" || slices.Contains(s.Types, "integer")
	switch {
	case !isInteger || s.Maximum != nil:
	case s.Minimum == nil:
		s.Minimum = new(float64(math.MinInt64))
		s.Maximum = new(float64(math.MaxInt64))
	default: // Only an unsigned type has a minimum alone.
		s.Maximum = new(float64(math.MaxUint64))
	}
	for _, part := range append(slices.Collect(maps.Values(s.Properties)), s.Items, s.AdditionalProperties) {
		followGo(part)
	}
}

// decodesItself reports whether a part of t, which is not recursive, has an
// encoding that a schema of its fields would get wrong.
func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	switch {
	case t == reflect.TypeFor[time.Time]():
		return false
	case p.Implements(reflect.TypeFor[json.Unmarshaler]()),
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()),
		t == reflect.TypeFor[json.Number]():
		return true
	}
	switch t.Kind() {
	case reflect.Slice:
		return t.Elem().Kind() == reflect.Uint8 || decodesItself(t.Elem())
	case reflect.Pointer, reflect.Array, reflect.Map:
		return decodesItself(t.Elem())
	case reflect.Struct:
		return slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool {
			tag := f.Tag.Get("json")
			if f.Anonymous { // Only an embedded struct with no tag is sure to have all its fields promoted.
				return tag != "" || f.Type.Kind() != reflect.Struct
			}
			if !f.IsExported() || tag == "-" {
				return false
			}
			options := strings.Split(tag, ",")[1:]
			return slices.Contains(options, "string") || decodesItself(f.Type)
		})
	default:
		return false
	}
}
