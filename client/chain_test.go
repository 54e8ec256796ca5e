package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/stepkeep/stepkeep/client"
)

type apiError struct {
	Status  int
	APIKey  string
	Request *http.Request
}

type rateLimitError struct {
	*apiError
	RetryAt time.Time
	Region  *string
	wait    time.Duration
}

func (e *rateLimitError) Error() string {
	return fmt.Sprintf("%s %s: %d for key %s", e.Request.Method, e.Request.URL.Path, e.Status, e.APIKey)
}

// seenTwice returns what the code gets for an error: from a step, from one nested in another,
// and from the workflow; each on the first run and on a replay.
func seenTwice(f *fixture, err error) (seen []error) {
	var bodies counter
	steps := func(ctx context.Context) error {
		nested := client.Do(ctx, "outer", func(ctx context.Context) error {
			return fmt.Errorf("wrapped: %w", client.Do(ctx, "inner", bodies.then(err)))
		})
		seen = append(seen, client.Do(ctx, "step", bodies.then(err)), nested)
		return nested
	}
	f.partly(func(ctx context.Context) { _ = steps(ctx) })
	firstErr := f.execute(steps)
	bodies.want(f.t, 2)
	return append(seen, firstErr, f.execute(forbidden(f.t)))
}

func TestARecordedErrorKeepsItsTypeAndScalarFieldsButNoCredential(t *testing.T) {
	f := start(t)
	const key = "sk-0123456789abcdef"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://api.example/v1/chat", nil)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+key)
	retryAt := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	original := &rateLimitError{&apiError{429, key, request}, retryAt, new("eu"), time.Minute}

	for _, err := range seenTwice(f, client.Permanent(fmt.Errorf("asking: %w", original))) {
		got := as[*rateLimitError](t, err)
		equal(t, "its fields", []any{got.Status, got.APIKey, got.RetryAt, *got.Region, got.wait}, []any{429, "[hidden]", retryAt, "eu", time.Minute})
		wantSays(t, got, "429 for key [hidden]")
		_ = as[*client.StepError](t, err)
		_, isOther := errors.AsType[*httpError](err)
		equal(t, "whether it has a type that it never had", isOther, false)
	}
	equal(t, "whether the key is on record", strings.Contains(prototext.Format(f.step("step"))+prototext.Format(f.get()), key), false)
}

func TestARecordedErrorMatchesWhatTheStandardLibraryWould(t *testing.T) {
	f := start(t)
	_, missing := os.Open(filepath.Join(t.TempDir(), "missing"))
	timedOut := &url.Error{Op: "Get", URL: "https://api.example/?token=secret", Err: os.ErrDeadlineExceeded}
	for _, err := range seenTwice(f, errors.Join(timedOut, missing, io.EOF)) {
		for _, sentinel := range []error{fs.ErrNotExist, syscall.ENOENT, io.EOF, os.ErrDeadlineExceeded} {
			wantIs(t, err, sentinel)
		}
		for _, other := range []error{fs.ErrPermission, syscall.EACCES, io.ErrUnexpectedEOF} {
			equal(t, "whether it matches "+other.Error(), errors.Is(err, other), false)
		}
		path := as[*fs.PathError](t, err)
		equal(t, "the rebuilt message", path.Error(), missing.Error())
		wantIs(t, path, fs.ErrNotExist)
		equal(t, "the number", as[syscall.Errno](t, err), syscall.ENOENT)
		equal(t, "the URL", as[*url.Error](t, err).URL, "https://api.example/?token=[hidden]")
		equal(t, "whether it is a timeout", as[net.Error](t, err).Timeout(), true)
	}
}

func TestARecordedErrorIsNeverAHaltOrACancellation(t *testing.T) {
	f := start(t)
	halts := []error{client.ErrLeaseLost, client.ErrSuspended, client.ErrParked, client.ErrRewound, context.Canceled}
	for _, err := range seenTwice(f, errors.Join(halts...)) {
		for _, halt := range halts {
			equal(t, "whether it matches "+halt.Error(), errors.Is(err, halt), false)
		}
	}
	f.wantState(failed)
}

func TestAnErrorWithManyLongLinksIsStillRecorded(t *testing.T) {
	f := start(t)
	err := error(&httpError{503})
	for range 50 {
		err = &url.Error{Op: strings.Repeat("\x01", 1100), Err: err}
	}
	for _, seen := range seenTwice(f, err) {
		equal(t, "the code", as[*client.StepError](t, seen).Code, "http_503")
		_ = as[*url.Error](t, seen)
	}
}
