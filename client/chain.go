package client

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/credential"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A chain is the record of an error and of the errors that it wraps. Each link has an error's type
// name, message and scalar fields.
//
// errors.Is and errors.As pass their target to the recorded error, which compares it with the
// links. So a chain can be matched in a process that has never seen the original error, with no
// registry of types.
type chain []*pb.ErrorLink

// maxLinkText bounds a link's message, and each of its strings.
const maxLinkText = 1 << 10

// These keys of a link's fields cannot be the names of a struct's.
const (
	// valueKey holds an error that is itself a scalar, such as a syscall.Errno.
	valueKey     = "(value)"
	timeoutKey   = "Timeout()"
	temporaryKey = "Temporary()"
)

// standardSentinels are matched through the Is methods of other errors, such as syscall.Errno. A
// replay cannot call those methods, so the sentinels that match are recorded as links.
var standardSentinels = []error{
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrClosed, fs.ErrInvalid, os.ErrDeadlineExceeded, errors.ErrUnsupported,
}

// chainOf returns the chain of an error, and the credentials that its fields held.
func chainOf(err error) (links chain, secrets []string) {
	for _, e := range unwrapAll(err, nil) {
		switch recorded := e.(type) { //nolint:errorlint // this is the walk
		case *StepError:
			links = append(links, recorded.chain...)
		case *WorkflowError:
			links = append(links, recorded.chain...)
		case *markedError, *codedError, *interruptedError, refusedError:
		default:
			link, held := linkOf(e)
			links = append(links, link)
			secrets = append(secrets, held...)
		}
	}
	var sentinels chain
	for _, sentinel := range standardSentinels {
		if errors.Is(err, sentinel) && !links.is(sentinel) {
			link, _ := linkOf(sentinel)
			sentinels = append(sentinels, link)
		}
	}
	links = append(links[:min(len(links), limit.ErrorLinks-len(sentinels))], sentinels...)

	size := 0
	for i, link := range links {
		links[i] = &pb.ErrorLink{Types: link.GetTypes(), Message: hide(link.GetMessage(), secrets), FieldsJson: link.GetFieldsJson()}
		size += limit.LinkSize(links[i])
		if size > limit.ErrorChain {
			return links[:i], secrets
		}
	}
	return links, secrets
}

// unwrapAll appends an error's tree in the order in which errors.Is visits it.
func unwrapAll(err error, found []error) []error {
	const most = 100 // An error may wrap itself.
	if err == nil || len(found) >= most {
		return found
	}
	found = append(found, err)
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return found
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			found = unwrapAll(each, found)
		}
		return found
	}
	return unwrapAll(errors.Unwrap(err), found)
}

// hide takes credentials out of a text. It leaves a short credential, which could be part of any
// word.
func hide(text string, secrets []string) string {
	const shortest = 8
	for _, secret := range secrets {
		if len(secret) >= shortest {
			text = strings.ReplaceAll(text, secret, credential.Mask)
		}
	}
	return text
}

func linkText(text string) string { return limit.Clip(credential.HideInURLs(text), maxLinkText) }

// messageOf returns an error's message, and false if its Error method panics.
func messageOf(err error) (message string, ok bool) {
	defer func() { ok = recover() == nil }()
	return err.Error(), true
}

func typeName(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		return "*" + typeName(t.Elem())
	}
	return t.PkgPath() + "." + t.Name()
}

// linkOf returns the link for one error, and the credentials that it has masked in the error's
// fields.
func linkOf(err error) (_ *pb.ErrorLink, secrets []string) {
	fields := map[string]any{}
	value := reflect.Indirect(reflect.ValueOf(err))
	if value.IsValid() {
		addressable := reflect.New(value.Type()).Elem()
		addressable.Set(value)
		for name, field := range fieldsOf(addressable) {
			scalar, ok := scalarOf(field)
			text, isText := scalar.(string)
			switch {
			case isText && credential.NamedField(name):
				fields[name] = credential.Mask
				secrets = append(secrets, text)
			case ok:
				fields[name] = scalar
			}
		}
		if e, ok := err.(interface{ Timeout() bool }); ok {
			fields[timeoutKey] = e.Timeout()
		}
		if e, ok := err.(interface{ Temporary() bool }); ok {
			fields[temporaryKey] = e.Temporary()
		}
	}
	for name, scalar := range fields {
		if text, ok := scalar.(string); ok {
			fields[name] = linkText(hide(text, secrets))
		}
	}

	message, _ := messageOf(err)
	link := &pb.ErrorLink{Types: []string{typeName(reflect.TypeOf(err))}, Message: linkText(hide(message, secrets))}
	if len(fields) > 0 && !isPlainText(reflect.TypeOf(err)) {
		document, _ := encodeJSON(fields) // Scalars always encode.
		link.FieldsJson = string(document)
	}
	return link, secrets
}

// isPlainText reports whether a type is one of those of errors.New and fmt.Errorf, whose
// fields only repeat the message.
func isPlainText(t reflect.Type) bool {
	name := typeName(t)
	return strings.HasPrefix(name, "*errors.") || strings.HasPrefix(name, "*fmt.")
}

// fieldsOf returns the fields of an addressable value, in a form that can be read and set. It
// includes the unexported fields, since an error's methods depend on them.
func fieldsOf(v reflect.Value) map[string]reflect.Value {
	if v.Kind() != reflect.Struct {
		return map[string]reflect.Value{valueKey: v}
	}
	fields := map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		value, err := v.FieldByIndexErr(field.Index) // It fails under an embedded pointer that is nil.
		if err == nil {
			fields[field.Name] = reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
		}
	}
	return fields
}

var (
	errorType = reflect.TypeFor[error]()
	timeType  = reflect.TypeFor[time.Time]()
)

// scalarOf returns a field's value for JSON, if the field is a scalar or points to one. For a field
// that holds an error, it returns that error's message.
func scalarOf(v reflect.Value) (_ any, ok bool) {
	if v.IsZero() {
		return nil, false
	}
	if v.Type() == errorType {
		return messageOf(v.Interface().(error))
	}
	v = reflect.Indirect(v)
	switch {
	case v.Type() == timeType:
		return v.Interface().(time.Time).Format(time.RFC3339Nano), true
	case v.Kind() == reflect.String:
		return v.String(), true
	case v.Kind() == reflect.Bool:
		return v.Bool(), true
	case v.CanInt():
		return v.Int(), true
	case v.CanUint():
		return v.Uint(), true
	case v.CanFloat():
		return v.Float(), !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0)
	}
	return nil, false
}

// is implements errors.Is for a chain. It reports whether a link has the type, the message and the
// fields of target. It never matches a halt or a cancellation, since those describe the present
// execution.
func (c chain) is(target error) bool {
	if len(c) == 0 || target == context.Canceled || slices.Contains(ownSentinels, target) { //nolint:errorlint // these very values
		return false
	}
	name := typeName(reflect.TypeOf(target))
	for _, link := range c {
		if !slices.Contains(link.GetTypes(), name) {
			continue
		}
		wanted, _ := linkOf(target)
		if wanted.GetMessage() == link.GetMessage() && wanted.GetFieldsJson() == link.GetFieldsJson() {
			return true
		}
	}
	return false
}

// as implements errors.As for a chain. It fills in a new value of the target's type.
func (c chain) as(target any) bool {
	place := reflect.ValueOf(target).Elem()
	for i, link := range c {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal([]byte(link.GetFieldsJson()), &fields) // A link may have none.
		var rebuilt reflect.Value
		switch {
		case place.Kind() == reflect.Interface && fields[timeoutKey] != nil:
			rebuilt = reflect.ValueOf(&netError{rebuiltError{link.GetMessage(), c[i:]}, fields})
		case slices.Contains(link.GetTypes(), typeName(place.Type())):
			rebuilt = rebuild(place.Type(), fields, c[i+1:])
		}
		if rebuilt.IsValid() && rebuilt.Type().AssignableTo(place.Type()) {
			place.Set(rebuilt)
			return true
		}
	}
	return false
}

// rebuild returns a new error of type t. It sets the recorded fields that t still has.
func rebuild(t reflect.Type, fields map[string]json.RawMessage, wrapped chain) reflect.Value {
	rebuilt := reflect.New(t).Elem()
	if t.Kind() == reflect.Pointer {
		rebuilt.Set(reflect.New(t.Elem()))
	}
	value := reflect.Indirect(rebuilt)
	if value.Kind() == reflect.Struct {
		fillPointers(value, 1, func(field reflect.StructField) bool { return field.Anonymous })
	}
	for name, field := range fieldsOf(value) {
		if recorded := fields[name]; recorded != nil {
			setScalar(field, recorded, wrapped)
		}
	}
	// An HTTP error prints its request, which is not kept. It gets an empty one, so that it can be printed.
	if _, ok := messageOf(rebuilt.Interface().(error)); !ok && value.Kind() == reflect.Struct {
		const depth = 3
		fillPointers(value, depth, func(field reflect.StructField) bool { return field.IsExported() || field.Anonymous })
	}
	return rebuilt
}

// fillPointers gives a zero value to each of a struct's nil pointers to structs that match accepts.
// It does the same inside those structs, down to the given depth.
func fillPointers(v reflect.Value, depth int, match func(reflect.StructField) bool) {
	if depth == 0 {
		return
	}
	for field, value := range v.Fields() {
		pointsToStruct := field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct
		if !pointsToStruct || !match(field) {
			continue
		}
		pointer := reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
		if pointer.IsNil() {
			pointer.Set(reflect.New(field.Type.Elem()))
		}
		fillPointers(pointer.Elem(), depth-1, match)
	}
}

// setScalar is the inverse of scalarOf. It goes by the field's kind, and calls no unmarshaler.
func setScalar(field reflect.Value, recorded json.RawMessage, wrapped chain) {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch {
	case field.Type() == errorType:
		field.Set(reflect.ValueOf(&rebuiltError{scalar[string](recorded), wrapped}))
	case field.Type() == timeType:
		field.Set(reflect.ValueOf(scalar[time.Time](recorded)))
	case field.Kind() == reflect.String:
		field.SetString(scalar[string](recorded))
	case field.Kind() == reflect.Bool:
		field.SetBool(scalar[bool](recorded))
	case field.CanInt():
		field.SetInt(scalar[int64](recorded))
	case field.CanUint():
		field.SetUint(scalar[uint64](recorded))
	case field.CanFloat():
		field.SetFloat(scalar[float64](recorded))
	}
}

// scalar returns a recorded field, or the zero value if the field has changed its type since.
func scalar[T any](recorded json.RawMessage) (v T) {
	_ = json.Unmarshal(recorded, &v)
	return v
}

// A rebuiltError stands in for the error that a rebuilt error wrapped.
type rebuiltError struct {
	message string
	chain   chain
}

func (e *rebuiltError) Error() string        { return e.message }
func (e *rebuiltError) Is(target error) bool { return e.chain.is(target) }
func (e *rebuiltError) As(target any) bool   { return e.chain.as(target) }

// A netError stands for an error of any type that had a Timeout method, as a net.Error has.
type netError struct {
	rebuiltError
	fields map[string]json.RawMessage
}

func (e *netError) Timeout() bool   { return scalar[bool](e.fields[timeoutKey]) }
func (e *netError) Temporary() bool { return scalar[bool](e.fields[temporaryKey]) }
