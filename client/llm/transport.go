// Package llm makes every HTTP call to a model a step, so that a workflow that
// resumes gets the replies that it has already paid for:
//
//	model := openai.NewClient(option.WithHTTPClient(&http.Client{Transport: &llm.Transport{}}))
//
// It is built on package client, and imports no model's library.
package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/internal/modelcall"
	"github.com/stepkeep/stepkeep/internal/credential"
	"github.com/stepkeep/stepkeep/internal/deadline"
)

// A Transport is an [http.RoundTripper] that runs each request as a step of the workflow in the
// request's context. It refuses a request that has no workflow. The zero value is ready to use.
//
// A streamed reply reaches the caller as it arrives. Only its last event waits until the whole
// reply is recorded. Closing the body early waits for that too.
//
// A status of 400 or more, a broken connection and an expired deadline are recorded as failures,
// which a replay sees again. A request that the workflow cancels is recorded too, with the events
// that the workflow had read.
//
// The tokens that a reply reports are spent from the [client.Budget] for "tokens".
//
// A request for a credential, such as an OAuth exchange, is sent as it is and never recorded.
type Transport struct {
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Step names the steps. The default, "llm", gives llm, llm#2 and so on.
	Step string
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := readBody(req)
	if err != nil {
		return nil, err
	}
	c := &call{
		base:      cmp.Or(t.Base, http.DefaultTransport),
		req:       req,
		body:      body,
		secrets:   secretsOf(req),
		feed:      newFeed(),
		streaming: make(chan reply, 1),
	}
	c.bodyJSON, _ = parse(body)
	c.usage = newUsage(req, c.bodyJSON, body)
	c.keyInPath = c.secrets.inPath(req.URL)
	if c.keyInPath != "" {
		credential.NoteInPath(c.keyInPath)
	}
	if isExchange(req, body, c.bodyJSON) {
		return c.base.RoundTrip(withBody(req.Context(), req, body))
	}

	var recorded reply
	go func() {
		recorded, err = c.run(cmp.Or(t.Step, "llm"))
		c.end(err)
		close(c.streaming)
	}()
	// A stream is returned as soon as it has a head, while its step runs on. Any other reply waits
	// for the step.
	if head, ok := <-c.streaming; ok {
		return c.response(head, c.feed), nil
	}
	return c.recordedResponse(recorded, cmp.Or(c.unreadable, err))
}

// A call is one request, and the step that records it.
type call struct {
	base    http.RoundTripper
	req     *http.Request
	body    []byte
	secrets secrets
	// bodyJSON is the body, if that is a JSON object.
	bodyJSON  message
	keyInPath string
	usage     *usage
	// addsUsage is set if the model was asked for usage that the caller did not ask for.
	addsUsage bool
	// sent is false on a replay.
	sent atomic.Bool
	// delivery and status are those of the live request. The status is 0 until it has a response.
	delivery *delivery
	status   int
	// streaming gets the head of a live stream, whose events then go to feed.
	streaming chan reply
	feed      *feed
	// lastEvent is the end of that stream, which is held back until the reply is recorded.
	lastEvent []byte
	// seen is what the caller was given of a call that failed or was cut off.
	seen reply
	// unreadable is why the events of a replayed cut-off could not be fetched.
	unreadable error
	// location is the Location header of a live reply. The recorded one has its credentials masked,
	// so it cannot be followed.
	location string
	// withTokens is the body of a live reply whose record has its tokens hidden.
	withTokens []byte
}

// run runs or replays the step. The step's context ends with the request's, with one exception. If
// a deadline cuts off a request that was sent, the body records that as an ordinary failure.
func (c *call) run(name string) (reply, error) {
	reqCtx := c.req.Context()
	ctx, stop := context.WithCancelCause(context.WithoutCancel(reqCtx))
	cancel := func() { stop(context.Cause(reqCtx)) } // The cause tells the step whether it has lost a race.
	defer cancel()
	defer context.AfterFunc(reqCtx, func() {
		if !c.sent.Load() || !errors.Is(reqCtx.Err(), context.DeadlineExceeded) {
			cancel()
		}
	})()
	if reqCtx.Err() != nil { // AfterFunc would cancel the step a moment too late.
		ctx = reqCtx
	}
	try := &modelcall.Try{PromptTokens: c.usage.promptTokens, Progress: c.progress, Replay: c.replayProgress}
	return client.Run(ctx, name, func(ctx context.Context) (reply, error) {
		c.sent.Store(true)
		r, err := c.send(ctx)
		c.seen = r
		switch {
		case err == nil || reqCtx.Err() == nil:
			return r, err
		case errors.Is(reqCtx.Err(), context.DeadlineExceeded):
			return r, c.recorded(&failure{codeDeadline, "the request's deadline passed"}, r)
		}
		cancel()
		return r, err
	}, client.Input(fingerprint(c.req, c.body)), modelcall.Option(try).(client.StepOption))
}

// progress returns the record of the part of a stream that the caller had read before a cut-off. It
// returns nil for a call that was not streaming.
func (c *call) progress() []byte {
	if c.seen.Status == 0 || c.seen.Status >= 300 {
		return nil
	}
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false) // Those escapes could make it too long for the details of an error.
	if err := encoder.Encode(c.seen); err != nil {
		return nil
	}
	return bytes.TrimSpace(document.Bytes())
}

// replayProgress streams the events that progress recorded, since they may be what led the caller
// to cancel.
func (c *call) replayProgress(progress []byte) {
	r, ok := replyIn(progress)
	if !ok || c.sent.Load() {
		return
	}
	body, err := c.bodyOf(r)
	if err != nil {
		c.unreadable = err
		return
	}
	c.feed.write(body)
	c.streaming <- r
}

func (c *call) bodyOf(r reply) ([]byte, error) {
	if r.BodyStep != "" {
		return modelcall.Attached(c.req.Context(), r.BodyStep)
	}
	return r.bytes(), nil
}

// end finishes the stream with its last event, or with the step's error.
func (c *call) end(err error) {
	failed, ok := errors.AsType[*client.StepError](err)
	endedWithErrorEvent := ok && failed.Code == codeReply
	if err == nil || endedWithErrorEvent {
		c.feed.write(c.lastEvent)
		err = nil
	}
	c.feed.end(err)
}

// recordedResponse turns the step's outcome into what RoundTrip returns.
func (c *call) recordedResponse(r reply, err error) (*http.Response, error) {
	if failed, ok := errors.AsType[*client.StepError](err); ok {
		return c.failureResponse(failed)
	}
	if err != nil {
		return c.refuse(err)
	}
	if c.withTokens != nil {
		return c.response(r, endedFeed(c.withTokens, nil)), nil
	}
	return c.response(r, endedFeed(r.bytes(), nil)), nil
}

func (c *call) failureResponse(failed *client.StepError) (*http.Response, error) {
	r, ok := replyIn(failed.Details)
	switch {
	case !ok && (failed.Code == codeConnection || failed.Code == codeTimeout):
		return nil, failed
	case !ok && failed.Code == codeDeadline:
		c.awaitDeadline()
		return nil, failed
	case !ok:
		return c.refuse(failed)
	}

	seen, err := c.bodyOf(r)
	if err != nil {
		return c.refuse(err)
	}
	if !c.sent.Load() {
		r.skipDelay(c.req.UserAgent())
	}
	if failed.Code == codeReply {
		return c.response(r, endedFeed(seen, nil)), nil
	}
	body := endedFeed(seen, failed)
	if failed.Code == codeDeadline {
		body.atEnd = c.awaitDeadline
	}
	return c.response(r, body), nil
}

func (c *call) response(r reply, body io.ReadCloser) *http.Response {
	resp := r.response(c.req, body)
	if c.location != "" {
		resp.Header.Set("Location", c.location)
	} else if location := r.Headers["location"]; location != "" && c.keyInPath != "" {
		// The request that follows a replayed redirect must have the path that it first had.
		resp.Header.Set("Location", withKeyInPath(location, c.keyInPath))
	}
	return resp
}

// awaitDeadline makes a request's deadline expire again on a replay. A library decides whether to
// retry by looking at which of its contexts is done, and must decide as it did the first time.
func (c *call) awaitDeadline() {
	deadline.Expire(c.req.Context())
	if _, own := deadline.Own(c.req.Context()); own {
		<-c.req.Context().Done()
	}
}

// refuse returns an error that the library must not retry, such as a halt or a cut-off. Libraries
// that send X-Stainless-Retry-Count retry every error, but obey a response's headers. They get a
// response whose body fails with err.
func (c *call) refuse(err error) (*http.Response, error) {
	if c.req.Header.Get("X-Stainless-Retry-Count") == "" {
		return nil, err
	}
	r := reply{Status: http.StatusBadRequest, Headers: map[string]string{"x-should-retry": "false"}}
	return r.response(c.req, endedFeed(nil, err)), nil
}
