package llm

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
)

var errCut = errors.New("the stream ended before its last event")

// A stream reads a reply that comes as server-sent events, or as lines of JSON. It holds back the
// last event, which the caller may get only once the reply is recorded.
//
// In the formats of OpenAI, Anthropic and Ollama, the last event says that it is the last. In any
// other format each event might be the last, so it is held until the next arrives.
type stream struct {
	// lines is set if the reply is lines of JSON.
	lines bool
	usage *usage
	// known is set once an event has shown one of those formats.
	known bool
	// begun is set by the first event that is more than a keep-alive.
	begun bool
	// failed is set if the last event reports an error. reason is then a colon and the error's
	// message, if it has one.
	failed bool
	reason string
}

// read calls pass with every event but the last, which it returns.
func (s *stream) read(body io.Reader, pass func([]byte)) (last []byte, err error) {
	var held []byte
	r := bufio.NewReader(body)
	for {
		event, data, err := s.next(r)
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return nil, err
		}
		m, whole := parse(data)
		done := string(data) == "[DONE]"
		if len(data) > 0 && m["type"] != "ping" {
			if atEnd && !whole && !done {
				return nil, errCut
			}
			pass(held)
			held = nil
			s.begun = true
		}
		held = append(held, event...)
		isLast := s.note(m) || done
		mightBeLast := s.begun && !s.known
		switch {
		case isLast || atEnd && mightBeLast:
			return held, nil
		case atEnd:
			return nil, errCut
		case !mightBeLast:
			pass(held)
			held = nil
		}
	}
}

// next returns an event as it was sent, and its data.
func (s *stream) next(r *bufio.Reader) (event, data []byte, err error) {
	for {
		line, err := r.ReadBytes('\n')
		event = append(event, line...)
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok || s.lines {
			data = append(data, rest...)
		}
		if err != nil || s.lines || len(bytes.TrimSpace(line)) == 0 {
			return event, bytes.TrimSpace(data), err
		}
	}
}

// note takes in an event's usage, format and error. It reports whether the event says that it is the last.
func (s *stream) note(m message) (isLast bool) {
	s.usage.note(m)
	kind, _ := m["type"].(string)
	if s.lines {
		s.known = s.known || m["done"] == false
	} else {
		s.known = s.known || m["choices"] != nil || kind == "message_start" || strings.HasPrefix(kind, "response.")
	}
	s.failed = m["error"] != nil || kind == "error" || kind == "response.failed"
	if s.failed {
		s.reason = reasonIn(m)
		return true
	}
	lastKinds := []string{"message_stop", "response.completed", "response.incomplete"}
	return slices.Contains(lastKinds, kind) || s.lines && m["done"] == true
}

func reasonIn(m message) string {
	response, _ := m["response"].(message)
	for _, holder := range []any{m["error"], response["error"], m} {
		holder, _ := holder.(message)
		if text, ok := holder["message"].(string); ok {
			return ": " + text
		}
	}
	return ""
}

// A message is the JSON object in a reply or an event.
type message = map[string]any

func parse(data []byte) (m message, ok bool) {
	ok = json.Unmarshal(data, &m) == nil
	return m, ok
}
