package shellstep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/caller"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/pipeline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/script"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

const (
	// exitOwn is the status of a failure of "stepkeep step" itself, as it is of env.
	exitOwn = 125
	// codeExit is the code of the recorded failure of a command.
	codeExit = "exit"

	workflowVariable = "STEPKEEP_WORKFLOW_ID"
)

// A shellStep is one call of "stepkeep step".
type shellStep struct {
	*cli.Env
	atMostOnce, anyCommand, last bool

	r        *remote.Sidecar
	id, name string
	words    []string
	// ran is what the command did, if it ran in this call.
	ran *transcript
	// startErr is why it could not.
	startErr error

	// script is nil if it cannot be told which one has called.
	script   *caller.Script
	evidence script.Step

	stage *pipeline.Stage
	// process is the command, once it has been started. starting guards it against forwardSignals.
	process  *supervisor.Process
	starting sync.Mutex
	out      *recorder
	spools   []*pipeline.Spool
	signaled atomic.Bool
	// succeeded says that the command ran in this call, and that its success is on record.
	succeeded bool
	// yielded says that the last execution left the workflow to another step, and must be followed by another.
	yielded bool
}

func Step(c *cli.Env) *cobra.Command {
	s := &shellStep{Env: c}
	cmd := &cobra.Command{
		Use:   "step ID STEP -- COMMAND...",
		Short: "Run a command once, and afterwards replay its output",
		Long: `Run a command once, and afterwards replay its output byte for byte. A command that
fails passes on its exit status. It runs again next time, unless it is at-most-once or
another step has begun since: the script may have branched on that failure.
If stepkeep itself fails, the status is 125.

The command finds the step's key in $STEPKEEP_IDEMPOTENCY_KEY, and does not get your
token. What it leaves running lives on only if the step succeeds.`,
		Example: `  stepkeep step release-7 build -- make dist
  stepkeep step release-7 announce --at-most-once -- ./send-mail.sh`,
		Args:              cmdline.ArgsAndCommand,
		ValidArgsFunction: c.CompleteArgs,
	}
	cmd.Flags().BoolVar(&s.atMostOnce, "at-most-once", false, "never run it again, even after a failure or a crash, until an operator says so")
	cmd.Flags().BoolVar(&s.anyCommand, "any-command", false, "replay the step even if the command's words are not those that ran")
	cmd.Flags().BoolVar(&s.last, "last", false, "complete the workflow if the command succeeds")
	run := c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		s.r, s.id, s.name, s.words = r, args[0], args[1], cmdline.CommandIn(args)
		return s.run(ctx)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt)
		err := run(cmd, args)
		if len(interrupts) > 0 {
			dieOfInterrupt()
		}
		if _, hasStatus := errors.AsType[cmdline.ExitError](err); err == nil || hasStatus {
			return err
		}
		return cmdline.Exit(exitOwn, err)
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
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go s.forwardSignals(signals, stop)
	// A reader that goes away, as head does, must not end this before the step is recorded.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	s.stage = pipeline.Join(s.id)
	recorded, err := s.executeAfterUpstream(ctx)
	lost := s.cleanUp(ctx, s.succeeded)
	switch {
	case s.startErr != nil && !errors.Is(s.startErr, context.Canceled):
		return s.startErr
	case err != nil && (s.ran == nil || s.ran.ExitStatus == 0 || s.atMostOnce):
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("step %q was interrupted; see where it stands with: %s", s.name, s.Suggest("status", s.id))
		}
		return err
	case lost != nil && err == nil:
		return fmt.Errorf("step %q has run, but not all of its output was passed on: %w", s.name, lost)
	case s.ran != nil:
		return s.ran.status()
	case !s.anyCommand && recorded.Command != "" && recorded.Command != fingerprint(s.words):
		return fmt.Errorf("step %q of workflow %q ran another command; give this one a step of its own, or add --any-command", s.name, s.id)
	}
	if err := recorded.replay(ignoreBrokenPipe{s.Stdout}, s.Stderr); err != nil {
		return fmt.Errorf("step %q has run, but %w", s.name, err)
	} else if recorded.ExitStatus != 0 {
		why := "later steps have built on that"
		if s.atMostOnce {
			why = "is at-most-once"
		}
		s.Warn("step %q failed before, and %s; to run it again: %s", s.name, why, s.Suggest("resolve --retry", s.id, s.name))
	}
	return recorded.status()
}

// executeAfterUpstream executes the step once the steps that write its input have had the workflow.
func (s *shellStep) executeAfterUpstream(ctx context.Context) (transcript, error) {
	s.stage.AwaitInput(ctx)
	for {
		for s.mustWait() && ctx.Err() == nil {
			time.Sleep(pipeline.Poll)
		}
		s.yielded = false
		recorded, err := s.execute(ctx)
		if !s.yielded {
			return recorded, err
		}
	}
}

// mustWait also holds for a second copy of a script, whose step is still running in the first.
func (s *shellStep) mustWait() bool {
	return s.stage.HasUpstream() || s.process == nil && s.yieldLock(s.stepID()).Held()
}

// stepID is the step's ID on record.
func (s *shellStep) stepID() string {
	return cmp.Or(s.evidence.RecordedID, stepid.Of(strings.Split(s.name, "/")...))
}

// execute opens the workflow for this one step, and returns the step's record.
func (s *shellStep) execute(ctx context.Context) (recorded transcript, _ error) {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	var options []client.StepOption
	if s.atMostOnce && s.process != nil {
		options = append(options, client.Reconcile(func(ctx context.Context) (transcript, bool, error) { return s.reconcile(ctx, leave) }))
	} else if s.atMostOnce {
		options = append(options, client.AtMostOnce())
	}
	opened, failure := false, error(nil)
	_, err := client.Execute(script.Mark(ctx, &s.evidence), s.r.SDK, s.id, func(ctx context.Context) (any, error) {
		scopes := strings.Split(s.name, "/")
		for _, scope := range scopes[:len(scopes)-1] {
			ctx = client.Scope(ctx, scope)
		}
		opened = true
		if s.mustWait() {
			s.yielded = true
			leave()
			return nil, nil
		}
		failure = s.gatherEvidence(ctx)
		if failure == nil {
			recorded, failure = client.Run(ctx, scopes[len(scopes)-1], func(ctx context.Context) (transcript, error) { return s.attempt(ctx, leave) }, options...)
		}
		s.succeeded = failure == nil && s.ran != nil
		if failure != nil || !s.last {
			leave() // which leaves the workflow to the script's next step
		}
		return nil, nil
	})
	if opened && err == nil && s.last {
		s.reportUnreached(ctx)
	}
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
	if _, err := s.findRecord(ctx); err != nil {
		return recorded, err
	}
	step, err := s.r.Operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: s.id, StepId: s.stepID()})
	if failure := step.GetError(); step.GetStep().GetState() == stepkeepv1.StepState_STEP_STATE_FAILED {
		return failedTranscript(failure.GetCode(), []byte(failure.GetDetailsJson()), errors.New(failure.GetMessage()))
	} else if remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) || err == nil && step.GetResult() == nil {
		return recorded, fmt.Errorf("workflow %q has completed without step %q; use another ID", s.id, s.name)
	} else if err != nil {
		return recorded, err
	}
	document, err := s.r.ReadValue(ctx, s.id, step.GetResult())
	if err == nil {
		err = recorded.UnmarshalJSON(document)
	}
	return recorded, err
}
