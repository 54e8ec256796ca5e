package client

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unicode/utf8"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/canonical"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A value is an input or a result in its recorded form.
type value struct {
	bytes []byte
	json  bool
}

var null = []byte("null")

// encode returns v as raw bytes if T is []byte, and otherwise as JSON.
func encode[T any](v T) (value, *pb.Error) {
	var out value
	var err error
	if raw, ok := any(&v).(*[]byte); ok && *raw != nil {
		out.bytes = bytes.Clone(*raw)
	} else if out.bytes, err = encodeJSON(&v); err != nil {
		return value{}, &pb.Error{
			Code:    codeUnencodable,
			Message: limit.Clip("its result cannot be encoded: "+err.Error(), limit.ErrorMessage),
		}
	} else {
		out.json = true
	}
	if out.json && mergesKeys(out.bytes, &v) {
		return value{}, &pb.Error{Code: codeUnencodable, Message: "its result cannot be encoded: " + errMergedKeys.Error()}
	}
	if err := limit.Size("its result", len(out.bytes), limit.Value); err != nil {
		return value{}, &pb.Error{Code: codeTooLarge, Message: err.Error()}
	}
	return out, nil
}

// encodeAny is encode for a value whose type is known only at run time.
func encodeAny(what string, v any) (value, error) {
	raw, isRaw := v.([]byte)
	encoded := value{bytes: raw}
	err := checkType(what, reflect.TypeOf(v))
	if err == nil && (!isRaw || raw == nil) {
		encoded.json = true
		encoded.bytes, err = encodeJSON(v)
		if err == nil && mergesKeys(encoded.bytes, v) {
			err = errMergedKeys
		}
	}
	return encoded, cmp.Or(err, limit.Size("it", len(encoded.bytes), limit.Value))
}

var errMergedKeys = errors.New("two keys of a map differ only in bytes that are not UTF-8, so JSON would keep one of them")

func mergesKeys(document []byte, v any) bool {
	return bytes.Contains(document, []byte(`\ufffd`)) && canonical.Lost(v).MergesKeys
}

func encodeJSON(v any) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		return nil, err
	}
	document := b.Bytes()[:b.Len()-1] // less the newline
	if !utf8.Valid(document) {        // a MarshalJSON method can write anything into a string
		return bytes.ToValidUTF8(document, []byte("\uFFFD")), nil
	}
	return document, nil
}

// decode returns the T that v holds. It refuses a T that would lose a part of v,
// since encoding/json would quietly leave zero values in its place.
func decode[T any](v value) (T, error) {
	var out, zero T
	raw, wantsBytes := any(&out).(*[]byte)
	isNull := v.json && bytes.Equal(bytes.TrimSpace(v.bytes), null)
	switch {
	case wantsBytes && isNull:
		return out, nil
	case wantsBytes && !v.json:
		*raw = append([]byte{}, v.bytes...)
		return out, nil
	case wantsBytes:
		return out, errors.New("recorded as JSON, requested as []byte")
	case !v.json:
		return out, fmt.Errorf("recorded as bytes, requested as %v", reflect.TypeFor[T]())
	}

	strict := decodeJSON(v.bytes, &out, true)
	if strict == nil && !isNull {
		return out, nil
	}
	// Nothing is lost if it encodes as it was, as when MarshalJSON adds a field.
	out = zero
	if decodeJSON(v.bytes, &out, false) == nil {
		recorded, err := canonicalJSON(json.RawMessage(v.bytes))
		if again, _ := canonicalJSON(&out); err == nil && bytes.Equal(again, recorded) {
			return out, nil
		}
	}
	if strict == nil {
		strict = errors.New("it is null")
	}
	return zero, fmt.Errorf("the recorded result does not fit %v: %w", reflect.TypeFor[T](), strict)
}

func decodeJSON(document []byte, out any, strict bool) error {
	if s, ok := out.(*string); ok { // no option concerns it, and a Decoder would copy it twice
		return json.Unmarshal(document, s)
	}
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	if strict {
		d.DisallowUnknownFields()
	}
	return d.Decode(out)
}

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
	opaqueTypes   sync.Map // reflect.Type to the result of opaque
)

// checkType refuses a type of which JSON would keep nothing.
func checkType(what string, t reflect.Type) error {
	known, ok := opaqueTypes.Load(t)
	if !ok {
		known = opaque(t)
		opaqueTypes.Store(t, known)
	}
	if known.(bool) {
		return invalid("%s has type %v, whose fields are all unexported, so nothing of it would be kept; export them or add MarshalJSON", what, t)
	}
	return nil
}

func opaque(t reflect.Type) bool {
	for seen := []reflect.Type{nil}; !slices.Contains(seen, t); t = t.Elem() {
		seen = append(seen, t)
		if p := reflect.PointerTo(t); p.Implements(jsonMarshaler) || p.Implements(textMarshaler) {
			return false
		}
		switch t.Kind() {
		case reflect.Struct:
			return t.NumField() > 0 && !slices.ContainsFunc(reflect.VisibleFields(t), isMember)
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		default:
			return false
		}
	}
	return false
}

// isMember reports whether JSON has a member for a field. An embedded struct, such
// as a mutex, only lends its own fields.
func isMember(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.IsExported() && (!f.Anonymous || t.Kind() != reflect.Struct || f.Tag.Get("json") != "")
}
