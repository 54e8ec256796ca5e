package canonical

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Loss is the text that a value loses when it is encoded as JSON. JSON is Unicode, so each
// byte that is not UTF-8, and each half of a surrogate pair, becomes U+FFFD.
type Loss struct {
	// Text lists each such string with its place, in the same order in every process.
	// It is empty if nothing is lost.
	Text []byte
	// MergesKeys is set if two keys of one map are the same in the JSON.
	MergesKeys bool
}

// MayHaveLost reports whether a document has U+FFFD, as it is or as encoding/json escapes it.
func MayHaveLost(document []byte) bool {
	return bytes.ContainsRune(document, utf8.RuneError) || bytes.Contains(document, []byte(`\ufffd`))
}

// Lost returns the loss of a value that encoding/json has been able to encode.
func Lost(v any) Loss {
	w := walker{open: map[reference]bool{}}
	w.walk("", reflect.ValueOf(v))
	slices.Sort(w.found)
	return Loss{Text: []byte(strings.Join(w.found, "\n")), MergesKeys: w.mergesKeys}
}

// A walker visits the parts of a value that encoding/json does.
type walker struct {
	found      []string
	mergesKeys bool
	// inMarshaler is set in a type that writes its own JSON, and so may use any of its fields.
	inMarshaler bool
	// open has the pointers, maps and slices on the way to the current part. A type that
	// writes its own JSON may have cycles.
	open map[reference]bool
}

type reference struct {
	kind    reflect.Type
	address uintptr
	length  int
}

// escapes matches each escape in JSON, and captures half a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\u(d[89a-f]..)|\\.`)

func (w *walker) note(path, text string) {
	w.found = append(w.found, fmt.Sprintf("%s=%q", path, text))
}

func (w *walker) text(path, text string) {
	if !utf8.ValidString(text) {
		w.note(path, text)
	}
}

func (w *walker) walk(path string, v reflect.Value) {
	switch v.Kind() {
	case reflect.Invalid:
		return
	case reflect.Interface:
		w.walk(path, v.Elem())
		return
	case reflect.Pointer, reflect.Map, reflect.Slice:
		at := reference{kind: v.Type(), address: v.Pointer()}
		if v.Kind() == reflect.Slice {
			at.length = v.Len()
		}
		if v.IsNil() || w.open[at] {
			return
		}
		w.open[at] = true
		defer delete(w.open, at)
	}
	if !w.marshaler(path, v) {
		w.parts(path, v)
	}
}

// marshaler visits a value that encodes itself, and reports whether v is one.
func (w *walker) marshaler(path string, v reflect.Value) bool {
	if !v.CanInterface() {
		return false
	}
	receiver := v
	if v.CanAddr() && v.Kind() != reflect.Pointer {
		receiver = v.Addr()
	}
	// The errors are ignored, since these methods have just succeeded.
	switch m := receiver.Interface().(type) {
	case json.Marshaler:
		document, _ := m.MarshalJSON()
		w.document(path, document)
		if bytes.Contains(document, []byte(`\ufffd`)) { // It may have passed its fields to encoding/json.
			outer := w.inMarshaler
			w.inMarshaler = true
			w.parts(path, reflect.Indirect(v))
			w.inMarshaler = outer
		}
	case encoding.TextMarshaler:
		text, _ := m.MarshalText()
		w.text(path, string(text))
	default:
		return false
	}
	return true
}

func (w *walker) document(path string, document []byte) {
	isHalf := func(escape [][]byte) bool { return escape[1] != nil }
	if !utf8.Valid(document) || slices.ContainsFunc(escapes.FindAllSubmatch(document, -1), isHalf) {
		w.note(path, string(document))
	}
}

func (w *walker) parts(path string, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		w.text(path, v.String())
	case reflect.Pointer:
		w.walk(path, v.Elem())
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return
		}
		for i := range v.Len() {
			w.walk(fmt.Sprintf("%s[%d]", path, i), v.Index(i))
		}
	case reflect.Struct:
		w.fields(path, v)
	case reflect.Map:
		w.entries(path, v)
	}
}

func (w *walker) fields(path string, v reflect.Value) {
	for field, member := range v.Fields() {
		isEncoded := (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
		// What a hidden field points to may be shared with other goroutines.
		isShared := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Map, reflect.Interface}, member.Kind())
		if !isEncoded && (!w.inMarshaler || isShared) {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			name = field.Name
		}
		w.walk(fmt.Sprintf("%s[%q]", path, name), member)
	}
}

func (w *walker) entries(path string, v reflect.Value) {
	written := map[string]bool{}
	for key, member := range v.Seq2() {
		name := keyText(key)
		place := fmt.Sprintf("%s[%q]", path, name)
		w.walk(place, member)

		valid := string([]rune(name))
		w.mergesKeys = w.mergesKeys || written[valid]
		written[valid] = true
		if valid != name && member.CanInterface() { // Another entry may take its place in the document.
			document, _ := json.Marshal(member.Interface())
			w.note(place, string(document))
		}
	}
}

func keyText(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	if key.CanInterface() {
		m, ok := reflect.TypeAssert[encoding.TextMarshaler](key)
		if ok && (key.Kind() != reflect.Pointer || !key.IsNil()) {
			text, _ := m.MarshalText()
			return string(text)
		}
	}
	return fmt.Sprint(key)
}
