package shellstep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/locks"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/pipeline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// errYielded ends an attempt whose command runs on while a step upstream has the workflow.
var errYielded = errors.New("it gave way to a step that writes its input")

// yieldLock is held while a step has yielded the workflow and its command is still running.
func (s *shellStep) yieldLock(stepID string) locks.Lock {
	return locks.Named("giving way", s.id, stepID)
}

// attempt runs the command, or waits for it again after yielding. To leave the attempt with no
// outcome it calls interrupt, which releases the workflow.
func (s *shellStep) attempt(ctx context.Context, interrupt func()) (transcript, error) {
	if s.process == nil {
		s.startErr = s.start(ctx)
	}
	if s.startErr != nil {
		interrupt()
		return transcript{}, client.NotDone(s.startErr)
	}
	if !s.awaitCommand(ctx) {
		s.yielded = true
		s.yieldLock(s.stepID()).Share()
		interrupt()
		return transcript{}, errYielded
	}

	result := s.process.Result()
	if s.signaled.Load() {
		interrupt()
	}
	switch {
	case result.Failure != "":
		s.startErr = cmdline.Exit(result.Status, errors.New(result.Failure))
		return transcript{}, client.NotDone(exitFailure(s.out.transcript(s.words, result.Status)))
	case !result.Started:
		interrupt()
		return transcript{}, client.NotDone(context.Canceled)
	}
	s.ran = s.out.transcript(s.words, result.Status)
	if result.Status == 0 {
		return *s.ran, nil
	}
	if s.atMostOnce && result.Signaled {
		// A command that was killed may have had its effect, so the step must become uncertain.
		interrupt()
	}
	return transcript{}, exitFailure(s.ran)
}

func (s *shellStep) start(ctx context.Context) error {
	if err := s.refuseAfterUncertain(ctx); err != nil {
		return err
	}
	info := client.Step(ctx)
	lock := locks.Named("command", info.IdempotencyKey)
	if lock.Held() {
		s.Warn("waiting for an earlier command of step %q to end", s.name)
	}
	mustNotBlock := func() bool { return ctx.Err() != nil || s.signaled.Load() || s.stage.HasReader() }
	stdout := pipeline.NewSpool(ignoreBrokenPipe{s.Stdout}, mustNotBlock)
	stderr := pipeline.NewSpool(bestEffort{s.Stderr}, mustNotBlock)
	s.spools = []*pipeline.Spool{stdout, stderr}
	s.out = newRecorder(stdout, stderr)

	s.starting.Lock()
	defer s.starting.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	var err error
	s.process, err = supervisor.Start(supervisor.Command{
		Words: s.words, Stdin: os.Stdin, Stdout: &s.out.stdout, Stderr: &s.out.stderr, Lock: lock,
		Env: []string{
			workflowVariable + "=" + s.id, "STEPKEEP_STEP_ID=" + info.ID,
			"STEPKEEP_ATTEMPT=" + strconv.Itoa(info.Attempt), "STEPKEEP_IDEMPOTENCY_KEY=" + info.IdempotencyKey,
		},
	})
	return err
}

// awaitCommand waits for the command to end, and terminates it if ctx is done. It returns false,
// with the command still running, if a step upstream is waiting for the workflow.
func (s *shellStep) awaitCommand(ctx context.Context) bool {
	ticker := time.NewTicker(4 * pipeline.Poll)
	defer ticker.Stop()
	for {
		select {
		case <-s.process.Done():
			return true
		case <-ctx.Done():
			s.process.Terminate()
			<-s.process.Done()
			return true
		case <-ticker.C:
			if !s.signaled.Load() && s.stage.HasUpstream() {
				return false
			}
		}
	}
}

// reconcile resolves an at-most-once attempt that became uncertain by yielding. Only a success
// resolves it. After a failure, an operator must say what happened.
func (s *shellStep) reconcile(ctx context.Context, interrupt func()) (_ transcript, happened bool, _ error) {
	t, err := s.attempt(ctx, interrupt)
	return t, err == nil, err
}

// forwardSignals passes signals on to the command while it runs, and otherwise calls stop.
// The workflow is held for as long as the command takes to clean up.
func (s *shellStep) forwardSignals(signals <-chan os.Signal, stop func()) {
	for received := range signals {
		s.signaled.Store(true)
		s.starting.Lock()
		if s.process == nil || hasClosed(s.process.Done()) {
			stop()
		} else {
			s.process.Signal(received)
		}
		s.starting.Unlock()
	}
}

func hasClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// cleanUp ends what is left of the command, unless its success is on record. Then it waits until
// the output has been read. A slow reader gets all the time that it needs, unless the step was
// told to stop.
func (s *shellStep) cleanUp(ctx context.Context, succeeded bool) error {
	if s.process != nil {
		if succeeded {
			s.process.Release()
		}
		s.starting.Lock()
		s.process.Close()
		s.starting.Unlock()
	}
	s.stage.Leave()
	var flushes errgroup.Group
	for _, spool := range s.spools {
		flushes.Go(spool.Flush)
	}
	flushed := make(chan error, 1)
	go func() { flushed <- flushes.Wait() }()
	if !s.signaled.Load() {
		select {
		case err := <-flushed:
			return err
		case <-ctx.Done():
		}
	}
	select {
	case err := <-flushed:
		return err
	case <-time.After(supervisor.StopGrace):
		return errors.New("its reader did not take it")
	}
}

func exitFailure(t *transcript) error {
	return client.NewError(codeExit, fmt.Sprintf("the command exited with status %d", t.ExitStatus), t.shortened())
}

// refuseAfterUncertain stops a script that has gone on past an uncertain step. A step that is
// uncertain only because it has yielded does not count.
func (s *shellStep) refuseAfterUncertain(ctx context.Context) error {
	w, err := s.r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: s.id})
	for _, step := range w.GetOpenSteps() {
		if step.GetState() == stepkeepv1.StepState_STEP_STATE_UNCERTAIN && !s.yieldLock(step.GetStepId()).Held() {
			return fmt.Errorf("step %q of workflow %q may or may not have had its effect; "+
				"check the destination, then: %s --done JSON | --retry | --fail MESSAGE",
				step.GetStepId(), s.id, s.Suggest("resolve", s.id, step.GetStepId()))
		}
	}
	return err
}
