package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// mismatches checks a reply against words of the form PATH=VALUE. A path is field
// names, list positions and map keys, joined by dots. An enum is written without its prefix,
// a time as the duration since the story began, a list as its length, and a message
// as "set" or "unset". A bare PATH is short for PATH=set.
func (s *story) mismatches(reply proto.Message, want string) error {
	var errs []error
	for word := range strings.FieldsSeq(want) {
		path, value, ok := strings.Cut(word, "=")
		if !ok {
			value = "set"
		}
		got := lookUp(reply.ProtoReflect(), path)
		if name, ok := strings.CutPrefix(value, "$"); ok {
			s.names[name] = cmp.Or(s.names[name], got)
			value = s.names[name]
		} else if name, ok := strings.CutPrefix(value, "!"); ok && s.names[name] != "" && got != s.names[name] && got != "" {
			continue
		}
		if got != value {
			errs = append(errs, fmt.Errorf("got %s=%s in %v", path, got, reply))
		}
	}
	return errors.Join(errs...)
}

func lookUp(m protoreflect.Message, path string) string {
	name, rest, _ := strings.Cut(path, ".")
	field := m.Descriptor().Fields().ByName(protoreflect.Name(name))
	if field == nil {
		return "(no such field)"
	}
	value := m.Get(field)
	if field.IsMap() {
		return value.Map().Get(protoreflect.ValueOfString(rest).MapKey()).String()
	} else if field.IsList() {
		position, after, _ := strings.Cut(rest, ".")
		i, err := strconv.Atoi(position)
		if err != nil || i >= value.List().Len() {
			return strconv.Itoa(value.List().Len())
		}
		value, rest = value.List().Get(i), after
	}

	switch v := value.Interface().(type) {
	case protoreflect.EnumNumber:
		values := field.Enum().Values()
		return strings.TrimPrefix(string(values.ByNumber(v).Name()), strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED"))
	case protoreflect.Message:
		if !v.IsValid() {
			return "unset"
		} else if t, ok := v.Interface().(*timestamppb.Timestamp); ok {
			return t.AsTime().Sub(start).String()
		} else if rest == "" {
			return "set"
		}
		return lookUp(v, rest)
	case []byte:
		return string(v)
	}
	return value.String()
}
