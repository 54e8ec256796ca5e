package sidecartest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// launch executes workflow "w" in the background, and returns a check of its result.
func launch(t *testing.T, s *sidecartest.Sidecar, fn func(context.Context) (string, error)) (want func(string)) {
	var got string
	done := make(chan error, 1)
	go func() {
		var err error
		got, err = client.Execute(t.Context(), s.Client(), "w", fn)
		done <- err
	}()
	return func(want string) {
		t.Helper()
		if err := <-done; err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestSkipFiresTimersAndLeavesLeasesAlone(t *testing.T) {
	t.Parallel()
	s := sidecartest.Start(t)
	want := launch(t, s, func(ctx context.Context) (string, error) {
		for range 20 {
			if err := client.Sleep(ctx, "day", 24*time.Hour); err != nil {
				return "", err
			}
		}
		return "rested", nil
	})
	for range 20 {
		s.AwaitWaiting("w")
		s.Skip(24 * time.Hour)
	}
	want("rested")
	history, err := s.Operator().ListEvents(t.Context(), &pb.ListEventsRequest{WorkflowId: "w"})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range history.GetEvents() {
		if e.GetChange().GetExecutionClosed().GetCause() == pb.CloseCause_CLOSE_CAUSE_EXPIRED {
			t.Errorf("a skip ended the lease: %v", e)
		}
	}
}

func TestALeaseStillExpiresAfterASkip(t *testing.T) {
	t.Parallel()
	s := sidecartest.Start(t)
	s.Skip(1000 * time.Hour)
	frozen := &pb.OpenWorkflowRequest{WorkflowId: "w", LeaseTtl: durationpb.New(100 * time.Millisecond)}
	if _, err := pb.NewAgentServiceClient(s.Client().Conn()).OpenWorkflow(t.Context(), frozen); err != nil {
		t.Fatal(err)
	}
	s.Skip(time.Hour)
	launch(t, s, func(context.Context) (string, error) { return "taken over", nil })("taken over")
}

func TestSkippedTimeOutlastsARestart(t *testing.T) {
	t.Parallel()
	s := sidecartest.Start(t)
	want := launch(t, s, func(ctx context.Context) (string, error) { return "rested", client.Sleep(ctx, "nap", 10*time.Hour) })
	s.AwaitWaiting("w", "nap")
	s.Skip(6 * time.Hour)
	s.Restart()
	s.AwaitWaiting("w")
	s.Skip(4 * time.Hour)
	want("rested")
}

func TestSignalsAndDecisionsWaitForTheWorkflow(t *testing.T) {
	t.Parallel()
	s := sidecartest.Start(t)
	large := strings.Repeat("x", 2<<20)
	want := launch(t, s, func(ctx context.Context) (string, error) {
		name, err1 := client.Receive[string](ctx, "name", 0)
		yes, err2 := client.RequestApproval(ctx, "first", large)
		no, denied := client.RequestApproval(ctx, "second", map[string]int{"usd": 900})
		n, err3 := client.Ask[int](ctx, "third", "how many?")
		return fmt.Sprintln(name, yes.By, no.Reason, errors.Is(denied, client.ErrDenied), n), errors.Join(err1, err2, err3)
	})
	s.Signal("w", "name", "ann")
	shown := fmt.Sprintf("%d %s %s", len(s.Approve("w")), s.Deny("w", "costly"), s.Answer("w", 3))
	if want := fmt.Sprint(len(large)+2, ` {"usd":900} "how many?"`); shown != want {
		t.Errorf("shown %s, want %s", shown, want)
	}
	want("ann sidecartest costly true 3\n")
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func TestWaitingOnAnEndedWorkflowFailsTheTest(t *testing.T) {
	t.Parallel()
	r := &recorder{TB: t}
	s := sidecartest.Start(r)
	launch(t, s, func(context.Context) (string, error) { return "", nil })("")
	for want, call := range map[string]func(){
		`until workflow "w" waits: it is completed`:                  func() { s.AwaitWaiting("w") },
		`until workflow "w" has a pending approval: it is completed`: func() { s.Approve("w") },
		"would never be received":                                    func() { s.Signal("w", "go", nil) },
		"only goes forward":                                          func() { s.Skip(-time.Second) },
	} {
		r.failures = nil
		var calls sync.WaitGroup
		calls.Go(call)
		calls.Wait()
		if len(r.failures) != 1 || !strings.Contains(r.failures[0], want) {
			t.Errorf("the failures are %q, want one that says %q", r.failures, want)
		}
	}
}
