package client

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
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
	// borrowed is set if the bytes are the caller's, who may change them once its call has returned.
	borrowed bool
}

var null = []byte("null")

// encode returns v as raw bytes if T is []byte, and otherwise as JSON. If v cannot be recorded,
// it returns the failure to record in its place.
func encode[T any](v T) (value, *pb.Error) {
	var out value
	if raw, ok := any(&v).(*[]byte); ok && *raw != nil {
		out.bytes = bytes.Clone(*raw)
	} else {
		document, err := encodeWithoutLoss(&v)
		if err != nil {
			message := limit.Clip("its result cannot be encoded: "+err.Error(), limit.ErrorMessage)
			return value{}, &pb.Error{Code: codeUnencodable, Message: message}
		}
		out = value{bytes: document, json: true}
	}
	if err := limit.Size("its result", len(out.bytes), limit.Value); err != nil {
		return value{}, &pb.Error{Code: codeTooLarge, Message: err.Error()}
	}
	return out, nil
}

// encodeAny is encode for a value whose type is known only at run time.
func encodeAny(what string, v any) (value, error) {
	if err := checkType(what, reflect.TypeOf(v)); err != nil {
		return value{}, err
	}
	raw, _ := v.([]byte)
	encoded := value{bytes: raw, borrowed: true}
	if raw == nil {
		document, err := encodeWithoutLoss(v)
		if err != nil {
			return value{}, err
		}
		encoded = value{bytes: document, json: true}
	}
	return encoded, limit.Size("it", len(encoded.bytes), limit.Value)
}

var errMergedKeys = errors.New("two keys of a map differ only in bytes that are not UTF-8, so JSON would keep one of them")

// encodeWithoutLoss is encodeJSON, but refuses a value in which a map would lose an entry.
func encodeWithoutLoss(v any) ([]byte, error) {
	document, err := encodeJSON(v)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(document, []byte(`\ufffd`)) && canonical.Lost(v).MergesKeys {
		return nil, errMergedKeys
	}
	return document, nil
}

func encodeJSON(v any) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		return nil, err
	}
	document := b.Bytes()[:b.Len()-1] // Encode ends it with a newline.
	if !utf8.Valid(document) {        // A MarshalJSON method can write anything into a string.
		return bytes.ToValidUTF8(document, []byte("\uFFFD")), nil
	}
	return document, nil
}

// decode returns the T that v holds. It refuses a T that would lose a part of v. encoding/json
// would quietly leave zero values in that part's place.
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
	// Nothing is lost if the value encodes back to the same JSON, as when MarshalJSON adds a field.
	out = zero
	err := decodeJSON(v.bytes, &out, false)
	if err == nil && encodesAs(&out, v.bytes) {
		return out, nil
	}
	if strict == nil {
		strict = errors.New("it is null")
	}
	return zero, fmt.Errorf("the recorded result does not fit %v: %w", reflect.TypeFor[T](), strict)
}

// encodesAs reports whether v has the same canonical JSON as document.
func encodesAs(v any, document []byte) bool {
	want, err := canonicalJSON(json.RawMessage(document))
	got, _ := canonicalJSON(v)
	return err == nil && bytes.Equal(got, want)
}

func decodeJSON(document []byte, out any, strict bool) error {
	if s, ok := out.(*string); ok { // No option affects a string, and a Decoder would copy it twice.
		if text, ok := unquote(document); ok {
			*s = text
			return nil
		}
		return json.Unmarshal(document, s)
	}
	d := json.NewDecoder(bytes.NewReader(document))
	d.UseNumber()
	if strict {
		d.DisallowUnknownFields()
	}
	return d.Decode(out)
}

// unquote is a much faster json.Unmarshal for most strings. document must be valid JSON, in valid
// UTF-8. unquote reports false if it is not a string, has space around it, or has a \u escape.
func unquote(document []byte) (_ string, ok bool) {
	const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	if len(document) < 2 || document[0] != '"' || document[len(document)-1] != '"' {
		return "", false
	}
	rest := document[1 : len(document)-1]
	var text strings.Builder
	text.Grow(len(rest))
	for {
		plain, escaped, found := bytes.Cut(rest, []byte(`\`))
		text.Write(plain)
		if !found {
			return text.String(), true
		}
		if len(escaped) == 0 || strings.IndexByte(escapes, escaped[0]) < 0 {
			return "", false
		}
		text.WriteByte(meanings[strings.IndexByte(escapes, escaped[0])])
		rest = escaped[1:]
	}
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
		return invalid("%s has type %v, whose fields are all unexported, so nothing of it would be kept; export them or add MarshalJSON",
			what, t)
	}
	return nil
}

// opaque reports whether t is, or holds, a struct that has fields but no exported ones.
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

// isMember reports whether a field becomes a member of the JSON object. An embedded struct, such as
// a mutex, does not: it only contributes its own fields.
func isMember(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.IsExported() && (!f.Anonymous || t.Kind() != reflect.Struct || f.Tag.Get("json") != "")
}
