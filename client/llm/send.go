package llm

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"strings"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/internal/modelcall"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// send is the step's body. With an error it returns what the caller has been
// given of a stream, if anything.
func (c *call) send(ctx context.Context) (reply, error) {
	upstream, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.req.Context(), cancel)()

	r, err := c.fetch(upstream, askingForUsage(c.req, c.asked, c.body))
	if errors.Is(err, errUsageRefused) {
		r, err = c.fetch(upstream, nil)
	}
	end := unanswered
	if err == nil && r.Status < 300 {
		end = answered
	} else if r.Status != 0 && r.Status < 300 && upstream.Err() == nil {
		end = brokeOff
	}
	if cost := c.usage.cost(end); cost.amount > 0 {
		if err := modelcall.SpendOnce(ctx, cost.id, cost.unit, cost.amount); err != nil {
			return reply{}, err
		}
	}
	return r, err
}

var errUsageRefused = errors.New("the server does not know include_usage")

// fetch makes the request, with withUsage in place of its body unless that is nil.
func (c *call) fetch(ctx context.Context, withUsage []byte) (reply, error) {
	c.addsUsage = withUsage != nil
	sent := c.body
	if c.addsUsage {
		sent = withUsage
	}
	out := withBody(ctx, c.req, sent)
	out.Cancel = nil //nolint:staticcheck // http.Client sets it beside its deadline, and would race with that
	out.Header.Set("Accept-Encoding", "gzip")
	resp, err := c.base.RoundTrip(out)
	if err != nil {
		return reply{}, c.broken(err, reply{})
	}
	defer resp.Body.Close()
	body, err := decoded(resp)
	if err != nil {
		return reply{}, c.broken(err, reply{})
	}

	c.location = resp.Header.Get("Location")
	r := headOf(resp, c.secrets)
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	if lines := mediaType == "application/x-ndjson"; r.Status < 300 && (lines || mediaType == "text/event-stream") {
		c.streaming <- r
		return c.relay(r, &stream{lines: lines, usage: c.usage}, body)
	}
	return c.readWhole(r, body)
}

// withBody returns a copy of a request whose own body has been read.
func withBody(ctx context.Context, req *http.Request, body []byte) *http.Request {
	out := req.Clone(ctx)
	out.Body, out.GetBody, out.ContentLength = nil, nil, int64(len(body))
	if len(body) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.Body, _ = out.GetBody()
	}
	return out
}

// decoded returns a response's plain body, up to the most that a step can record.
func decoded(resp *http.Response) (_ io.Reader, err error) {
	body := resp.Body
	switch encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); errors.Is(err, io.EOF) { // as for HEAD
			return http.NoBody, nil
		}
	default:
		err = fmt.Errorf("the reply has the encoding %q, which was not asked for", encoding)
	}
	return http.MaxBytesReader(nil, body, limit.Value), err
}

func (c *call) readWhole(r reply, body io.Reader) (reply, error) {
	whole, err := io.ReadAll(body)
	if err != nil {
		return reply{}, c.broken(err, reply{})
	}
	if c.addsUsage && refusesUsage(r.Status, whole) {
		return reply{}, errUsageRefused
	}
	if r.Status >= 400 {
		whole = c.secrets.hide(whole, inError)
		r = r.with(whole[:min(len(whole), maxFailureBody)])
		return reply{}, c.failure(codeReply, fmt.Sprintf("the reply has status %d", r.Status), r)
	}
	if r.Status >= 300 { // its body may repeat its location
		return r.with(c.secrets.hide(whole, inError)), nil
	}
	var chunks []message // Gemini streams an array, unless it is asked for events.
	if json.Unmarshal(whole, &chunks) == nil {
		for _, m := range chunks {
			c.usage.note(m)
		}
	} else if m, ok := parse(whole); ok {
		c.usage.note(m)
		if hidden := withoutTokens(m); hidden != nil {
			c.withTokens, whole = whole, hidden
		}
	} else if c.req.Method == http.MethodPost && strings.HasPrefix(r.Headers["content-type"], "application/json") && bytes.HasPrefix(whole, []byte("{")) {
		return reply{}, c.broken(errors.New("the reply's JSON is not whole"), reply{})
	}
	return r.with(c.secrets.hide(whole, inResult)), nil
}

// relay passes a stream on as it arrives, but for its end. It never waits for the
// caller, so a stream that nobody reads is recorded all the same.
func (c *call) relay(head reply, s *stream, body io.Reader) (reply, error) {
	var passed [][]byte
	last, err := s.read(body, func(event []byte) {
		if c.addsUsage {
			event = withoutUsage(event)
		}
		event = c.secrets.hide(event, inResult)
		passed = append(passed, event)
		c.feed.write(event)
	})
	if err == nil && !s.failed {
		c.held = c.secrets.hide(last, inResult)
		return head.with(bytes.Join(append(passed, c.held), nil)), nil
	}
	if c.held = c.secrets.hide(last, inError); len(c.held) > maxFailureBody {
		c.held, err = nil, errors.New("the stream ended with an error event that is too large to record")
	}
	var kept []byte
	for _, event := range passed {
		if len(kept)+len(event)+len(c.held) > maxFailureBody {
			break
		}
		kept = append(kept, event...)
	}
	r := head.with(append(kept, c.held...))
	if err != nil {
		return r, c.broken(err, r)
	}
	return r, c.failure(codeReply, "the stream ended with an error event", r)
}

// broken returns the failure of a reply that did not arrive whole.
func (c *call) broken(err error, seen reply) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return c.failure("too_large", fmt.Sprintf("the reply is over the limit of %d MiB", limit.Value>>20), seen)
	} else if t, ok := errors.AsType[net.Error](err); ok && t.Timeout() {
		return c.failure(codeTimeout, err.Error(), seen)
	}
	return c.failure(codeConnection, err.Error(), seen)
}

func (c *call) failure(code, message string, seen reply) error {
	var details any
	if seen.Status != 0 {
		details = seen
	}
	return client.NewError(code, string(c.secrets.hide([]byte(message), inError)), details)
}
