package llm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// The codes of a call's recorded failures.
const (
	// codeReply is for a whole reply that reports an error.
	codeReply      = "llm_reply"
	codeConnection = "llm_connection"
	codeTimeout    = "llm_timeout"
	// codeDeadline makes the failure match context.DeadlineExceeded.
	codeDeadline = "timeout"
)

// maxFailureBody leaves room, in the details of an error, for JSON's escapes.
const maxFailureBody = 16 << 10

// A reply is the recorded form of a response. It is the result of a step, or the details of its
// error. docs/integrations/model-calls.md describes the format.
type reply struct {
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Text    string            `json:"body,omitempty"`
	Data    []byte            `json:"body_base64,omitempty"`
	// BodyStep is set in a failure whose details have no room for the body. It is the ID of the
	// step that has the body as its result.
	BodyStep string `json:"body_step,omitempty"`
}

// keptHeader matches the headers that are recorded. Any other header might be a credential.
var keptHeader = regexp.MustCompile(`^(content-(type|disposition)|location|retry-after(-ms)?|x-should-retry|` +
	`(x-)?request-id|openai-(processing|poll-after)-ms|(x|anthropic)-ratelimit-.*)$`)

// headOf returns the status and the headers to record of a response.
func headOf(resp *http.Response, s secrets) reply {
	r := reply{Status: resp.StatusCode, Headers: map[string]string{}}
	for name, values := range resp.Header {
		name = strings.ToLower(name)
		if keptHeader.MatchString(name) {
			joined := []byte(strings.Join(values, ", "))
			r.Headers[name] = string(s.hide(joined, inError))
		}
	}
	// A Retry-After date is also recorded as a duration. The date will have passed by the time of a
	// replay, and a library that first gave up at so long a delay would then retry.
	date, err := http.ParseTime(r.Headers["retry-after"])
	ms := time.Until(date).Milliseconds()
	if err == nil && ms > 0 && r.Headers["retry-after-ms"] == "" {
		r.Headers["retry-after-ms"] = strconv.FormatInt(ms, 10)
	}
	return r
}

// delay returns the seconds that the reply asks its caller to wait.
func (r reply) delay() float64 {
	if ms, err := strconv.ParseFloat(r.Headers["retry-after-ms"], 64); err == nil {
		return ms / 1000
	}
	seconds, _ := strconv.ParseFloat(r.Headers["retry-after"], 64)
	return seconds
}

// longestDelay returns the most seconds that a library waits before a retry, by default. At a
// longer delay it gives up.
func longestDelay(userAgent string) float64 {
	switch {
	case strings.Contains(userAgent, "OpenAI"):
		return 120
	case strings.Contains(userAgent, "Anthropic"):
		return math.Inf(1)
	}
	return 60
}

// skipDelay changes a replayed reply so that the library retries at once. It leaves a delay at
// which the library may have given up, since the library must then give up again. The new delay is
// 1 ms, because some libraries take 0 to mean that none was given.
func (r reply) skipDelay(userAgent string) {
	if r.Status >= 400 && r.Headers["x-should-retry"] != "false" && r.delay() <= longestDelay(userAgent) {
		r.Headers["retry-after-ms"] = "1"
		r.Headers["retry-after"] = "0"
	}
}

// with returns r with a body, as text if it is text and otherwise as base64.
func (r reply) with(body []byte) reply {
	isControl := func(c rune) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' }
	if utf8.Valid(body) && !bytes.ContainsFunc(body, isControl) {
		r.Text = string(body)
	} else {
		r.Data = body
	}
	return r
}

func (r reply) bytes() []byte { return append([]byte(r.Text), r.Data...) }

// replyIn returns the reply that the details of a failure hold, if they hold one.
func replyIn(details []byte) (r reply, ok bool) {
	ok = json.Unmarshal(details, &r) == nil && r.Status != 0 && r.Headers != nil
	return r, ok
}

func (r reply) response(req *http.Request, body io.ReadCloser) *http.Response {
	header := http.Header{}
	for name, value := range r.Headers {
		header.Set(name, value)
	}
	return &http.Response{
		Status:        fmt.Sprintf("%d %s", r.Status, http.StatusText(r.Status)),
		StatusCode:    r.Status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          body,
		ContentLength: -1,
		Request:       req,
	}
}
