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
	// exitOwn is the exit status when "stepkeep step" itself fails. The env command uses the same.
	exitOwn = 125
	// codeExit is the error code that is recorded for a command that fails.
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
	// ran is the command's output and status, if it ran in this call.
	ran *transcript
	// startErr is why the command could not start.
	startErr error

	// script is the calling script, or nil if it cannot be identified.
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
	// yielded says that the last execution released the workflow to another step, so this step needs another execution.
	yielded bool
}

// Step returns the command "stepkeep step".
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
	cmd.Flags().BoolVar(&s.atMostOnce, "at-most-once", false,
		"never run it again, even after a failure or a crash, until an operator says so")
	cmd.Flags().BoolVar(&s.anyCommand, "any-command", false, "replay the step even if the command's words are not those that ran")
	cmd.Flags().BoolVar(&s.last, "last", false, "complete the workflow if the command succeeds")
	run := c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		s.r = r
		s.id = args[0]
		s.name = args[1]
		s.words = cmdline.CommandIn(args)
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

// dieOfInterrupt ends the process by SIGINT, as Ctrl-C would have. A shell stops its script only
// if a command dies of that signal, and goes on if the command merely exits.
func dieOfInterrupt() {
	signal.Reset(os.Interrupt)
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Signal(os.Interrupt)
	}
	if err == nil {
		time.Sleep(time.Second) // The signal arrives asynchronously.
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
	// A reader that exits early, as head does, must not kill this process before the step is recorded.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	s.stage = pipeline.Join(s.id)
	recorded, err := s.executeAfterUpstream(ctx)
	outputErr := s.cleanUp(ctx, s.succeeded)
	// A plain command that ran and failed passes on its own status, even if recording it went wrong.
	plainFailure := s.ran != nil && s.ran.ExitStatus != 0 && !s.atMostOnce
	switch {
	case s.startErr != nil && !errors.Is(s.startErr, context.Canceled):
		return s.startErr
	case err != nil && !plainFailure:
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("step %q was interrupted; see where it stands with: %s", s.name, s.Suggest("status", s.id))
		}
		return err
	case outputErr != nil && err == nil:
		return fmt.Errorf("step %q has run, but not all of its output was passed on: %w", s.name, outputErr)
	case s.ran != nil:
		return s.ran.status()
	}
	return s.replay(recorded)
}

// replay writes the output of a step that ran in an earlier call, and returns its exit status.
func (s *shellStep) replay(recorded transcript) error {
	sameCommand := recorded.Command == "" || recorded.Command == fingerprint(s.words)
	if !sameCommand && !s.anyCommand {
		return fmt.Errorf("step %q of workflow %q ran another command; give this one a step of its own, or add --any-command", s.name, s.id)
	}
	if err := recorded.replay(ignoreBrokenPipe{s.Stdout}, s.Stderr); err != nil {
		return fmt.Errorf("step %q has run, but %w", s.name, err)
	}
	if recorded.ExitStatus != 0 {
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

// mustWait says whether another step must have the workflow first. That is a step upstream in
// the pipeline, or this same step in a second copy of the script, which has yielded.
func (s *shellStep) mustWait() bool {
	if s.stage.HasUpstream() {
		return true
	}
	return s.process == nil && s.yieldLock(s.stepID()).Held()
}

// stepID returns the ID under which the step is recorded.
func (s *shellStep) stepID() string {
	return cmp.Or(s.evidence.RecordedID, stepid.Of(strings.Split(s.name, "/")...))
}

// execute opens the workflow for this one step, and returns the step's record.
func (s *shellStep) execute(ctx context.Context) (transcript, error) {
	// Canceling the context releases the workflow without ending it.
	ctx, release := context.WithCancel(ctx)
	defer release()
	var recorded transcript
	var stepErr error
	opened := false
	_, err := client.Execute(script.Mark(ctx, &s.evidence), s.r.SDK, s.id, func(ctx context.Context) (any, error) {
		opened = true
		if s.mustWait() {
			s.yielded = true
			release()
			return nil, nil
		}
		recorded, stepErr = s.runStep(ctx, release)
		s.succeeded = stepErr == nil && s.ran != nil
		if stepErr != nil || !s.last {
			release() // The script's next step opens the workflow again.
		}
		return nil, nil
	})
	if !opened && err == nil {
		return s.fromCompleted(ctx)
	}
	if opened && err == nil && s.last {
		s.reportUnreached(ctx)
	}
	if failed, ok := errors.AsType[*client.StepError](stepErr); ok {
		return failedTranscript(failed.Code, failed.Details, stepErr)
	}
	if opened && !s.last {
		err = nil // Execute only reports the release.
	}
	return recorded, cmp.Or(stepErr, err)
}

// runStep runs or replays the step inside an open workflow. Each slash in its name begins a scope.
func (s *shellStep) runStep(ctx context.Context, release func()) (transcript, error) {
	parts := strings.Split(s.name, "/")
	for _, scope := range parts[:len(parts)-1] {
		ctx = client.Scope(ctx, scope)
	}
	if err := s.gatherEvidence(ctx); err != nil {
		return transcript{}, err
	}
	var options []client.StepOption
	if s.atMostOnce && s.process != nil {
		// The command was started before this step yielded, so its attempt is now uncertain.
		reconcile := func(ctx context.Context) (transcript, bool, error) { return s.reconcile(ctx, release) }
		options = append(options, client.Reconcile(reconcile))
	} else if s.atMostOnce {
		options = append(options, client.AtMostOnce())
	}
	attempt := func(ctx context.Context) (transcript, error) { return s.attempt(ctx, release) }
	return client.Run(ctx, parts[len(parts)-1], attempt, options...)
}

// fromCompleted reads the step's record from a workflow that has completed, and so cannot be
// opened. That lets a script that has come to its end be run again.
func (s *shellStep) fromCompleted(ctx context.Context) (recorded transcript, _ error) {
	if _, err := s.findRecord(ctx); err != nil {
		return recorded, err
	}
	step, err := s.r.Operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: s.id, StepId: s.stepID()})
	if failure := step.GetError(); step.GetStep().GetState() == stepkeepv1.StepState_STEP_STATE_FAILED {
		return failedTranscript(failure.GetCode(), []byte(failure.GetDetailsJson()), errors.New(failure.GetMessage()))
	}
	noResult := err == nil && step.GetResult() == nil
	if noResult || remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
		return recorded, fmt.Errorf("workflow %q has completed without step %q; use another ID", s.id, s.name)
	}
	if err != nil {
		return recorded, err
	}
	document, err := s.r.ReadValue(ctx, s.id, step.GetResult())
	if err == nil {
		err = recorded.UnmarshalJSON(document)
	}
	return recorded, err
}
