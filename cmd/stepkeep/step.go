package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/client"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/script"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

const (
	// exitOwn is the status of a failure of "stepkeep step" itself, as it is of env.
	exitOwn = 125
	// codeExit is the code of the recorded failure of a command.
	codeExit = "exit"
	// stepLinger is how long a command has to stop.
	stepLinger = 5 * time.Second

	workflowVariable = "STEPKEEP_WORKFLOW_ID"
)

// A shellStep is one call of "stepkeep step".
type shellStep struct {
	*cli
	atMostOnce, anyCommand, last bool

	r        *remote
	id, name string
	words    []string
	// ran is what the command did, if it ran in this call.
	ran *transcript
	// unstarted is why it could not.
	unstarted error
}

func (c *cli) stepCommand() *cobra.Command {
	s := &shellStep{cli: c}
	cmd := &cobra.Command{
		Use:   "step ID STEP -- COMMAND...",
		Short: "Run a command once, and afterwards replay its output",
		Long: `Run a command once, and afterwards replay its output byte for byte. A command that
fails passes on its exit status. It runs again next time, unless it is at-most-once or
another step has begun since: the script may have branched on that failure.
If stepkeep itself fails, the status is 125.

The command finds the step's key in $STEPKEEP_IDEMPOTENCY_KEY. The steps of one
workflow run one at a time, so do not join two of them with a pipe.`,
		Example: `  stepkeep step release-7 build -- make dist
  stepkeep step release-7 announce --at-most-once -- ./send-mail.sh`,
		Args:              argsAndCommand,
		ValidArgsFunction: c.completeArgs,
	}
	cmd.Flags().BoolVar(&s.atMostOnce, "at-most-once", false, "never run it again, even after a failure or a crash, until an operator says so")
	cmd.Flags().BoolVar(&s.anyCommand, "any-command", false, "replay the step even if the command's words are not those that ran")
	cmd.Flags().BoolVar(&s.last, "last", false, "complete the workflow if the command succeeds")
	run := c.withRemote(func(ctx context.Context, r *remote, args []string) error {
		s.r, s.id, s.name, s.words = r, args[0], args[1], commandIn(args)
		return s.run(ctx)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt)
		err := run(cmd, args)
		if len(interrupts) > 0 {
			dieOfInterrupt()
		}
		if _, hasStatus := errors.AsType[exitError](err); err == nil || hasStatus {
			return err
		}
		return exitError{exitOwn, err}
	}
	return cmd
}

// dieOfInterrupt ends the process as Ctrl-C would have. A shell goes on with its
// script after a command that exits in any other way.
func dieOfInterrupt() {
	signal.Reset(os.Interrupt)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(os.Interrupt) == nil {
		time.Sleep(time.Second)
	}
}

func (s *shellStep) run(ctx context.Context) error {
	if os.Getenv(workflowVariable) == s.id {
		return fmt.Errorf("this is inside a step of workflow %q, which would wait for it for ever; use another ID", s.id)
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A reader that goes away, as head does, must not end this before the step is recorded.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	recorded, err := s.execute(ctx)
	switch {
	case s.unstarted != nil:
		return s.unstarted
	case err != nil && (s.ran == nil || s.ran.ExitStatus == 0 || s.atMostOnce):
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("step %q was interrupted; see where it stands with: %s", s.name, s.suggest("status", s.id))
		}
		return err
	case s.ran != nil:
		return s.ran.status()
	case !s.anyCommand && recorded.Command != "" && recorded.Command != fingerprint(s.words):
		return fmt.Errorf("step %q of workflow %q ran another command; give this one a step of its own, or add --any-command", s.name, s.id)
	}
	if err := recorded.replay(s.stdout, s.stderr); err != nil {
		return fmt.Errorf("step %q has run, but %w", s.name, err)
	} else if recorded.ExitStatus != 0 {
		why := "later steps have built on that"
		if s.atMostOnce {
			why = "is at-most-once"
		}
		s.warn("step %q failed before, and %s; to run it again: %s", s.name, why, s.suggest("resolve --retry", s.id, s.name))
	}
	return recorded.status()
}

// execute opens the workflow for this one step, and returns the step's record.
func (s *shellStep) execute(ctx context.Context) (recorded transcript, _ error) {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	var options []client.StepOption
	if s.atMostOnce {
		options = append(options, client.AtMostOnce())
	}
	opened, failure := false, error(nil)
	_, err := client.Execute(script.Mark(ctx), s.r.sdk, s.id, func(ctx context.Context) (any, error) {
		scopes := strings.Split(s.name, "/")
		for _, scope := range scopes[:len(scopes)-1] {
			ctx = client.Scope(ctx, scope)
		}
		opened = true
		recorded, failure = client.Run(ctx, scopes[len(scopes)-1], func(ctx context.Context) (transcript, error) { return s.attempt(ctx, leave) }, options...)
		if failure != nil || !s.last {
			leave() // which leaves the workflow to the script's next step
		}
		return nil, nil
	})
	if !opened && err == nil {
		return s.fromCompleted(ctx)
	} else if failed, ok := errors.AsType[*client.StepError](failure); ok {
		return failedTranscript(failed.Code, failed.Details, failure)
	} else if opened && !s.last {
		err = nil
	}
	return recorded, cmp.Or(failure, err)
}

// fromCompleted lets a script that has come to its end be run again.
func (s *shellStep) fromCompleted(ctx context.Context) (recorded transcript, _ error) {
	id := stepid.Of(strings.Split(s.name, "/")...)
	step, err := s.r.operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: s.id, StepId: id})
	if failure := step.GetError(); step.GetStep().GetState() == stepkeepv1.StepState_STEP_STATE_FAILED {
		return failedTranscript(failure.GetCode(), []byte(failure.GetDetailsJson()), errors.New(failure.GetMessage()))
	} else if isRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) || err == nil && step.GetResult() == nil {
		return recorded, fmt.Errorf("workflow %q has completed without step %q; use another ID", s.id, s.name)
	} else if err != nil {
		return recorded, err
	}
	document, err := s.r.readValue(ctx, s.id, step.GetResult())
	if err == nil {
		err = recorded.UnmarshalJSON(document)
	}
	return recorded, err
}

// attempt runs the command. It calls interrupt for an attempt that is to have no outcome.
func (s *shellStep) attempt(ctx context.Context, interrupt func()) (transcript, error) {
	info, out := client.Step(ctx), newRecorder(s.stdout, s.stderr)
	process := exec.CommandContext(ctx, s.words[0], s.words[1:]...)
	process.Env = append(os.Environ(), workflowVariable+"="+s.id, "STEPKEEP_STEP_ID="+info.ID,
		"STEPKEEP_ATTEMPT="+strconv.Itoa(info.Attempt), "STEPKEEP_IDEMPOTENCY_KEY="+info.IdempotencyKey)
	process.Stdin, process.Stdout, process.Stderr = os.Stdin, &out.stdout, &out.stderr
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }

	s.unstarted = s.checkCertain(ctx)
	if s.unstarted != nil {
		interrupt()
		return transcript{}, client.NotDone(s.unstarted)
	}
	s.unstarted = startError(process.Start())
	if failed, ok := errors.AsType[exitError](s.unstarted); ok {
		return transcript{}, client.NotDone(exitFailure(out.transcript(s.words, failed.status)))
	}
	if !outlived(ctx, process) {
		return transcript{}, ctx.Err()
	}
	s.ran = out.transcript(s.words, exitStatus(process.ProcessState))
	if s.ran.ExitStatus == 0 {
		return *s.ran, nil
	} else if s.atMostOnce && !process.ProcessState.Exited() { // one that a signal has ended may have had its effect
		interrupt()
	}
	return transcript{}, exitFailure(s.ran)
}

func exitFailure(t *transcript) error {
	return client.NewError(codeExit, fmt.Sprintf("the command exited with status %d", t.ExitStatus), t.shortened())
}

// outlived waits until a command has ended and all its output has been passed on,
// however slow the reader. If ctx is done and that takes too long, it kills the
// command and returns false.
func outlived(ctx context.Context, process *exec.Cmd) bool {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = process.Wait() // its state says how it ended
	}()
	select {
	case <-ended:
		return true
	case <-ctx.Done():
	}
	select {
	case <-ended:
		return true
	case <-time.After(stepLinger):
		_ = process.Process.Kill() // it may have ended, and left its output open
		return false
	}
}

// checkCertain stops a script that has gone on past an uncertain step.
func (s *shellStep) checkCertain(ctx context.Context) error {
	w, err := s.r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: s.id})
	for _, step := range w.GetOpenSteps() {
		if step.GetState() == stepkeepv1.StepState_STEP_STATE_UNCERTAIN {
			return fmt.Errorf("step %q of workflow %q may or may not have had its effect; check the destination, then: %s --done JSON | --retry | --fail MESSAGE",
				step.GetStepId(), s.id, s.suggest("resolve", s.id, step.GetStepId()))
		}
	}
	return err
}

// startError has the status that a shell gives for a command that cannot start.
func startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return exitError{127, err}
	} else if err != nil {
		return exitError{126, err}
	}
	return nil
}

func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
