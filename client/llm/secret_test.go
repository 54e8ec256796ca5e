package llm_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestCredentialsAreNowhereInTheStore(t *testing.T) {
	dir := t.TempDir()
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	c, _ := client.Dial(s.Addr())
	defer c.Close()

	echo := func(req *http.Request) string {
		return fmt.Sprint("ECHO ", req.URL, req.URL.Query(), req.Header["Authorization"], req.Header["X-Api-Key"], req.Header["Cookie"])
	}
	echoes := func(status int, mediaType, format string) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			want(t, "the key that is sent", req.Header.Get("X-Api-Key"), "SECRET-of-the-header-1")
			w.Header().Set("Content-Type", mediaType)
			w.Header().Set("Set-Cookie", "id=SECRET-new")
			w.Header().Set("X-Request-Id", req.Header.Get("X-Api-Key"))
			w.WriteHeader(status)
			fmt.Fprintf(w, format, echo(req))
		}
	}
	url := modeltest.Serve(t, echoes(200, "text/plain", "%s"), echoes(401, "text/plain", "%s"),
		echoes(200, "text/event-stream", "data: %[1]s\n\ndata: {\"error\": %[1]q}\n\n"))
	failing := &http.Client{Transport: &llm.Transport{Base: roundTripper(func(req *http.Request) (*http.Response, error) {
		return nil, errors.New(echo(req))
	})}}
	want(t, "the error", modeltest.Workflow{T: t, Client: c}.Execute(func(ctx context.Context) error {
		for _, via := range []*http.Client{durable, durable, durable, failing} {
			do(via, request(ctx, "POST", url+"?key=SECRET%2Fof-the-query-1", "{}",
				"Authorization", "Bearer SECRET-of-the-bearer-1", "X-Api-Key", "SECRET-of-the-header-1", "Cookie", "a=b; id=SECRET-of-the-cookie-1"))
		}
		return nil
	}), nil)

	// Values this small and this new are in the log, uncompressed: the echoes show it.
	var stored strings.Builder
	want(t, "reading", filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		stored.Write(content)
		return err
	}), nil)
	want(t, "whether the echoes are stored", strings.Count(stored.String(), "ECHO") >= 5, true)
	want(t, "the credentials stored", strings.Count(stored.String(), "SECRET"), 0)
}

func TestWordUsedAsAKeyStaysInAnAnswerButNotInAnError(t *testing.T) {
	says := func(status int) modeltest.Reply {
		return modeltest.Reply{Status: status, Events: []string{"a placeholder"}}
	}
	w, url := workflow(t), modeltest.Serve(t, says(200), says(401))
	w.Visit(func(ctx context.Context, _ func()) {
		for _, body := range []string{"a placeholder", "a [hidden]"} {
			want(t, "the body", do(durable, request(ctx, "POST", url, "", "Authorization", "Bearer placeholder")).body, body)
		}
	})
}

func TestAnErrorIsRecordedWithoutTheCredentialsOfItsURLs(t *testing.T) {
	workflow(t).Visit(func(ctx context.Context, _ func()) {
		for _, v := range vectors.Errors {
			failed, _ := errors.AsType[*client.StepError](client.Do(ctx, "fail", func(context.Context) error { return errors.New(v.Raised) }))
			want(t, "the message", failed.Message, v.Recorded)
		}
	})
}

func TestASignedLocationIsFollowedButNotRecorded(t *testing.T) {
	redirects := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "/file?se=1&sig=SECRET", http.StatusFound)
	})
	checks := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.URL.Query().Get("sig") == "SECRET") })
	w, url := workflow(t), modeltest.Serve(t, redirects, checks)
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			want(t, "the body", do(durable, request(ctx, "GET", url, "")).body, "true")
		})
	}
	record := w.Step("llm").GetResult().GetJson()
	want(t, "the masks in "+record, strings.Count(record, "sig=[hidden]"), 2)
}

func TestWhyAStepIsUncertainIsRecordedWithoutCredentials(t *testing.T) {
	w := workflow(t)
	err := w.Execute(func(ctx context.Context) error {
		return client.Do(ctx, "pay", func(context.Context) error {
			return fmt.Errorf("https://bank/pay?key=SECRET : %w", context.DeadlineExceeded)
		}, client.AtMostOnce())
	})
	want(t, "whether it is uncertain", errors.Is(err, client.ErrUncertain), true)
	want(t, "why", w.Step("pay").GetError().GetMessage(), "it timed out: https://bank/pay?key=[hidden] : context deadline exceeded")
}
