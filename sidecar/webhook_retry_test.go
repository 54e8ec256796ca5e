package sidecar_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"
)

// wantNextTry checks the delay that follows a try of the notification of workflow "w".
func (r *rig) wantNextTry(try int, shortest, longest time.Duration) {
	r.Helper()
	now := epoch.Add(time.Duration(r.clock.Load()))
	if delay := r.tried("w", try).GetRetryTime().AsTime().Sub(now); delay < shortest || delay > longest {
		r.Fatalf("try %d is followed by a delay of %v, want %v to %v", try, delay, shortest, longest)
	}
}

func TestWebhookWaitsAsLongAsRetryAfterAsksUpToAnHour(t *testing.T) {
	r := newRig(t)
	asks := make(chan string, 1)
	e := r.listenForWebhook(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Date", "Tue, 01 Jan 2030 09:00:00 GMT")
		select {
		case value := <-asks:
			w.Header().Set("Retry-After", value)
		case <-req.Context().Done():
		}
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.complete(r.open("w"))
	for i, try := range []struct {
		retryAfter        string
		shortest, longest time.Duration
	}{
		{"120", 2 * time.Minute, 2 * time.Minute},
		{"Tue, 01 Jan 2030 09:10:00 GMT", 10 * time.Minute, 10 * time.Minute},
		{"1", 3200 * time.Millisecond, 4 * time.Second}, // The usual delay is longer.
		{"31536000", time.Hour, time.Hour},
	} {
		e.next()
		asks <- try.retryAfter
		r.wantNextTry(i+1, try.shortest, try.longest)
		r.skip(try.longest)
	}
}

func TestWebhookThatIsGoneGetsNothingUntilARestartAndThenEverything(t *testing.T) {
	r := newRig(t)
	var log strings.Builder
	r.config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	e := r.listenForWebhook(nil)
	e.status.Store(http.StatusGone)
	r.complete(r.open("first"))
	e.next()
	r.equal(r.tried("first", 1).GetFailure(), "it answered with status 410")

	e.status.Store(http.StatusNoContent)
	r.complete(r.open("second"))
	r.skip(7 * 24 * time.Hour)
	r.complete(r.open("third"))
	r.stop()
	r.equal(len(e.deliveries), 0)
	r.equal(strings.Count(log.String(), "410 Gone"), 1)

	r.start()
	r.equal(r.tried("first", 2).GetFailure(), "")
	r.equal(r.tried("second", 1).GetFailure(), "")
	r.equal(r.tried("third", 1).GetFailure(), "")
	r.wantWhole()
}

func TestWebhookThatIsGoneOnTheLastTryKeepsItsNotification(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	e.status.Store(http.StatusInternalServerError)
	r.complete(r.open("w"))
	for n := 1; n < 83; n++ {
		e.next()
		r.tried("w", n)
		r.skip(time.Hour)
	}
	r.tried("w", 83)
	e.status.Store(http.StatusGone)
	r.skip(time.Hour)
	r.equal(r.tried("w", 84).GetRetryTime() != nil, true)
}
