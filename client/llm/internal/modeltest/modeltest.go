// Package modeltest is a stand-in for a model's API, for the tests of package llm.
// It plays the replies of testdata/vectors.json, which every SDK's tests share.
package modeltest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
)

// A Request is a request with the Input of its step, and the hash of that.
type Request struct {
	Name, Method, URL, Body, Input, SHA256 string
	ContentType                            string `json:"content_type"`
}

// A Reply is what the stand-in sends, and what must come of it.
type Reply struct {
	Status  int
	Headers map[string]string
	Events  []string
	// Breaks drops the connection after the events.
	Breaks bool
	// Code is that of the recorded failure, or empty.
	Code   string
	Tokens float64
	// Seen is how many of the events reach the caller.
	Seen int
	// Base64 is set if the body is recorded that way.
	Base64 bool
}

// An Exchange is a request that is answered with a token.
type Exchange struct {
	Name, Method, URL, Body string
	Headers                 map[string]string
	// Step is set if it does not look like an exchange, and so is recorded.
	Step bool
}

// A Cost is a series of calls, and what they spend.
type Cost struct {
	Name  string
	Spent map[string]float64
	Calls []struct {
		Method, URL, Body string
		// Refusal, if it is set, comes before Reply.
		Refusal *Reply
		Reply   Reply
		// Sent is the JSON that Reply answers, if that is not Body. Seen is what the caller gets, if that is not Reply's.
		Sent, Seen string
	}
}

// An Unanswered is a request that gets no reply, and the tokens that it spends.
type Unanswered struct {
	Name, URL, Body string
	Tokens          float64
}

// A Long is a reply that has spaces put into one of its events. Reason is in the message of its failure.
type Long struct {
	Reply, After, Reason string
	Event, Spaces        int
}

// A Delay is a Retry-After, and the SDKs whose library of that name waits for it.
type Delay struct {
	Agent      string
	RetryAfter string   `json:"retry_after"`
	SkippedIn  []string `json:"skipped_in"`
}

// Vectors are the cases that every SDK must agree on.
type Vectors struct {
	Errors     []struct{ Raised, Recorded string }
	Requests   []Request
	Exchanges  []Exchange
	Costs      []Cost
	Unanswered []Unanswered
	Long       []Long
	Delays     []Delay
	Replies    map[string]Reply
}

// Load reads the vectors.
func Load(path string) (v Vectors) {
	document, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(document, &v)
	}
	if err != nil {
		panic(err)
	}
	return v
}

func (r Reply) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.Pausing(-1, nil).ServeHTTP(w, req)
}

// Pausing sends n events, and the others once resume is closed.
func (r Reply) Pausing(n int, resume <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		for name, value := range r.Headers {
			w.Header().Set(name, value)
		}
		w.WriteHeader(r.Status)
		for i, event := range r.Events {
			if i == n {
				select {
				case <-resume:
				case <-req.Context().Done():
					return
				}
			}
			_, _ = io.WriteString(w, event)
			_ = http.NewResponseController(w).Flush()
		}
		if r.Breaks {
			panic(http.ErrAbortHandler)
		}
	}
}

// Serve answers each request with the next handler, and returns its URL. The test
// fails unless there is exactly one request for each.
func Serve(t *testing.T, script ...http.Handler) string {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body) // only then does the server notice a caller that leaves
		req.Body = io.NopCloser(bytes.NewReader(body))
		if n := int(requests.Add(1)); n <= len(script) {
			script[n-1].ServeHTTP(w, req)
		} else {
			http.Error(w, "the script has no more replies", http.StatusTeapot)
		}
	}))
	t.Cleanup(func() {
		server.Close()
		if got := int(requests.Load()); got != len(script) {
			t.Errorf("the model got %d requests, want %d", got, len(script))
		}
	})
	return server.URL
}
