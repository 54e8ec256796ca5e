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

// A Transport runs each request as a step of the workflow in the request's
// context, and refuses one that has no workflow. The zero value is ready to use.
// A request for a credential, such as an OAuth exchange, is sent as it is and never recorded.
//
// A streamed reply arrives as it is sent, but for its last event, which waits
// until the whole reply is recorded. Closing it early waits for that too.
//
// A status of 400 or more, a broken connection and a request's deadline are
// recorded failures, which a replay sees again. So is a request that the workflow
// cancels, with the events that it had read. The tokens that a reply reports are spent from the [client.Budget] for "tokens".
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
	if head, ok := <-c.streaming; ok {
		return c.response(head, c.feed), nil
	}
	return c.recordedResponse(recorded, cmp.Or(c.unreadable, err))
}

// A call is one request, and the step that it is.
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
	// lastEvent is the end of that stream, which waits for the record.
	lastEvent []byte
	// seen is what the caller was given of a call that failed or was cut off.
	seen reply
	// unreadable is why the events of a replayed cut-off could not be fetched.
	unreadable error
	// location is that of a live reply. Unlike the recorded one it can be followed.
	location string
	// withTokens is the body of a live reply whose record has its tokens hidden.
	withTokens []byte
}

// run settles the step. Its context ends with the request's, except that a
// deadline which cuts off the request is left for send to record.
func (c *call) run(name string) (reply, error) {
	asked := c.req.Context()
	ctx, stop := context.WithCancelCause(context.WithoutCancel(asked))
	cancel := func() { stop(context.Cause(asked)) } // the cause tells a step that it has lost a race
	defer cancel()
	defer context.AfterFunc(asked, func() {
		if !c.sent.Load() || !errors.Is(asked.Err(), context.DeadlineExceeded) {
			cancel()
		}
	})()
	if asked.Err() != nil { // AfterFunc would come a moment late
		ctx = asked
	}
	try := &modelcall.Try{PromptTokens: c.usage.promptTokens, Progress: c.progress, Replay: c.replayProgress}
	return client.Run(ctx, name, func(ctx context.Context) (reply, error) {
		c.sent.Store(true)
		r, err := c.send(ctx)
		c.seen = r
		switch {
		case err == nil || asked.Err() == nil:
			return r, err
		case errors.Is(asked.Err(), context.DeadlineExceeded):
			return r, c.recorded(&failure{codeDeadline, "the request's deadline passed"}, r)
		}
		cancel()
		return r, err
	}, client.Input(fingerprint(c.req, c.body)), modelcall.Option(try).(client.StepOption))
}

// progress returns the record of a stream up to its cut-off, or nil for another call.
func (c *call) progress() []byte {
	if c.seen.Status == 0 || c.seen.Status >= 300 {
		return nil
	}
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false) // Those escapes could make it too long for the details of an error.
	if encoder.Encode(c.seen) != nil {
		return nil
	}
	return bytes.TrimSpace(document.Bytes())
}

// replayProgress streams those events again, since they may be what led the caller to cancel.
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

// end lets a live stream finish as its step did.
func (c *call) end(err error) {
	if failed, ok := errors.AsType[*client.StepError](err); err == nil || ok && failed.Code == codeReply {
		c.feed.write(c.lastEvent)
		err = nil
	}
	c.feed.end(err)
}

// recordedResponse gives the caller an outcome in its recorded form.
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

// awaitDeadline makes a request's deadline pass again on a replay. A library decides
// whether to retry by which of its contexts is done, and must decide as it first did.
func (c *call) awaitDeadline() {
	deadline.Expire(c.req.Context())
	if _, own := deadline.Own(c.req.Context()); own {
		<-c.req.Context().Done()
	}
}

// refuse returns an error that must not be retried, such as a halt or a cut-off. The
// libraries that send this header retry every error, but obey a response.
func (c *call) refuse(err error) (*http.Response, error) {
	if c.req.Header.Get("X-Stainless-Retry-Count") == "" {
		return nil, err
	}
	r := reply{Status: http.StatusBadRequest, Headers: map[string]string{"x-should-retry": "false"}}
	return r.response(c.req, endedFeed(nil, err)), nil
}
