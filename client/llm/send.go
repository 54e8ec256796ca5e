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

// send is the body of the step. It makes the request and spends its cost. Together with an error it
// returns the part of a stream that the caller was given, or the reply that reports the error.
func (c *call) send(ctx context.Context) (reply, error) {
	upstream, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.req.Context(), cancel)()

	r, err := c.fetch(upstream, askingForUsage(c.req, c.bodyJSON, c.body))
	if errors.Is(err, errUsageRefused) {
		r, err = c.fetch(upstream, nil)
	}
	// A large body is attached before the cost is spent, since no step can begin once the budget is
	// used up.
	var attachErr error
	if err != nil && len(r.Text)+len(r.Data) > maxFailureBody && !modelcall.Stopping(ctx) {
		body := r.bytes()
		r.Text = ""
		r.Data = nil
		r.BodyStep, attachErr = modelcall.Attach(ctx, body)
	}
	cost := c.usage.cost(c.ending(r, err))
	if cost.amount > 0 || cost.final {
		if err := modelcall.SpendOnce(ctx, cost.id, cost.unit, cost.amount); err != nil {
			return reply{}, err
		}
	}
	if attachErr != nil {
		return reply{}, attachErr
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return r, c.recorded(f, r)
	}
	return r, err
}

// ending returns how far the reply came, given what fetch returned.
func (c *call) ending(r reply, err error) ending {
	switch {
	case c.status >= 300 || c.status == 0 && !c.delivery.mayHaveArrived():
		return refused
	case err == nil:
		return answered
	case r.Status != 0:
		return brokeOff
	}
	return lost
}

var errUsageRefused = errors.New("the server does not know include_usage")

// fetch makes the request, with withUsage in place of its body unless that is nil.
func (c *call) fetch(ctx context.Context, withUsage []byte) (reply, error) {
	c.addsUsage = withUsage != nil
	sent := c.body
	if c.addsUsage {
		sent = withUsage
	}
	c.status = 0
	c.delivery = &delivery{}
	out := withBody(c.delivery.watch(ctx), c.req, sent)
	out.Cancel = nil //nolint:staticcheck // http.Client sets it beside its deadline, and would race with that
	out.Header.Set("Accept-Encoding", "gzip")
	resp, err := c.base.RoundTrip(out)
	if err != nil {
		c.delivery.err = err
		return reply{}, transportFailure(err)
	}
	c.status = resp.StatusCode
	defer resp.Body.Close()
	body, err := decoded(resp)
	if err != nil {
		return reply{}, transportFailure(err)
	}

	c.location = resp.Header.Get("Location")
	r := headOf(resp, c.secrets)
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	lines := mediaType == "application/x-ndjson"
	if r.Status < 300 && (lines || mediaType == "text/event-stream") {
		c.streaming <- r
		return c.relay(ctx, r, &stream{lines: lines, usage: c.usage}, body)
	}
	return c.readWhole(r, body)
}

// withBody returns a copy of a request whose own body has been read.
func withBody(ctx context.Context, req *http.Request, body []byte) *http.Request {
	out := req.Clone(ctx)
	out.Body = nil
	out.GetBody = nil
	out.ContentLength = int64(len(body))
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
		body, err = gzip.NewReader(body)
		if errors.Is(err, io.EOF) { // The body is empty, as it is for HEAD.
			return http.NoBody, nil
		}
	default:
		err = fmt.Errorf("the reply has the encoding %q, which was not asked for", encoding)
	}
	return http.MaxBytesReader(nil, body, limit.Value), err
}

// readWhole reads a reply that is not a stream.
func (c *call) readWhole(r reply, body io.Reader) (reply, error) {
	whole, err := io.ReadAll(body)
	if err != nil {
		return reply{}, transportFailure(err)
	}
	if c.addsUsage && refusesUsage(r.Status, whole) {
		return reply{}, errUsageRefused
	}
	if r.Status >= 400 {
		return r.with(c.secrets.hide(whole, inError)), &failure{codeReply, fmt.Sprintf("the reply has status %d", r.Status)}
	}
	if r.Status >= 300 { // A redirect's body may repeat its location, which may have a credential.
		return r.with(c.secrets.hide(whole, inError)), nil
	}
	var chunks []message // Gemini streams an array, unless it is asked for events.
	arrayErr := json.Unmarshal(whole, &chunks)
	if arrayErr == nil {
		for _, m := range chunks {
			c.usage.note(m)
		}
	} else if m, ok := parse(whole); ok {
		c.usage.note(m)
		if hidden := withoutTokens(m); hidden != nil {
			c.withTokens = whole
			whole = hidden
		}
	} else if c.req.Method == http.MethodPost && beginsAsJSON(r, whole) {
		return reply{}, transportFailure(errors.New("the reply's JSON is not whole"))
	}
	return r.with(c.secrets.hide(whole, inResult)), nil
}

func beginsAsJSON(head reply, body []byte) bool {
	return strings.HasPrefix(head.Headers["content-type"], "application/json") && bytes.HasPrefix(body, []byte("{"))
}

// relay passes a stream to the caller as it arrives, except for its last event. It never waits for
// the caller, so a stream that nobody reads is still recorded.
func (c *call) relay(ctx context.Context, head reply, s *stream, body io.Reader) (reply, error) {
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
		c.lastEvent = c.secrets.hide(last, inResult)
		return head.with(bytes.Join(append(passed, c.lastEvent), nil)), nil
	}
	if err != nil && ctx.Err() != nil { // The caller gets no more than it has read, and nor does a replay.
		read := c.feed.cut()
		return head.with(bytes.Join(passed, nil)[:read]), transportFailure(err)
	}
	c.lastEvent = c.secrets.hide(last, inError)
	r := head.with(bytes.Join(append(passed, c.lastEvent), nil))
	if err != nil {
		return r, transportFailure(err)
	}
	return r, &failure{codeReply, "the stream ended with an error event" + s.reason}
}

// A failure is why a call has no result.
type failure struct{ code, message string }

func (f *failure) Error() string { return f.message }

// transportFailure returns the failure of a reply that did not arrive whole.
func transportFailure(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &failure{"too_large", fmt.Sprintf("the reply is over the limit of %d MiB", limit.Value>>20)}
	} else if t, ok := errors.AsType[net.Error](err); ok && t.Timeout() {
		return &failure{codeTimeout, err.Error()}
	}
	return &failure{codeConnection, err.Error()}
}

// recorded returns a failure as its step records it.
func (c *call) recorded(f *failure, seen reply) error {
	var details any
	if seen.Status != 0 {
		details = seen
	}
	return client.NewError(f.code, string(c.secrets.hide([]byte(f.message), inError)), details)
}
