package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// Completion holds up the shell, so it offers what it has found by then.
const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 10_000
)

// completeArgs completes the arguments of a command's Use line that the sidecar knows.
func (c *cli) completeArgs(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var name string
	if names := argNames(cmd); len(args) < len(names) {
		name = strings.Trim(names[len(args)], "[]")
	}
	switch {
	case name == "ID" && cmd.Name() != "start":
		return c.completeWorkflows(cmd, args, prefix)
	case name == "STEP":
		return c.completeSteps(cmd, args[0], stepkeepv1.StepState_STEP_STATE_UNSPECIFIED, prefix)
	case name == "FILE":
		return nil, cobra.ShellCompDirectiveDefault
	case name == "on|off":
		return []cobra.Completion{"on", "off"}, cobra.ShellCompDirectiveNoFileComp
	case name == "CHECKPOINT":
		return c.completeCheckpoints(cmd, args[0], prefix)
	case name == "NAMESPACE":
		return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
			all, err := r.listNamespaces(ctx)
			for _, n := range all.GetNamespaces() {
				offer(n.GetName(), display.Count(n.GetKeys(), "key"))
			}
			return err
		})
	case name == "KEY" || name == "PREFIX":
		return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
			all, err := r.listMemory(ctx, args[0], prefix)
			for _, m := range all.GetMemories() {
				offer(m.GetKey(), fmt.Sprint("version ", m.GetVersion()))
			}
			return err
		})
	case name == "APPROVAL":
		return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
			all, err := r.listApprovals(ctx, "")
			for _, a := range all.GetApprovals() {
				offer(a.GetApprovalId(), display.Enum(a.GetKind()))
			}
			return err
		})
	case name == "UNIT" || name == "NAME" && cmd.Name() == "signal":
		return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
			reply, err := r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: args[0]})
			words, what := awaitedSignals(reply), "awaited"
			if name == "UNIT" {
				words, what = display.Units(reply.GetWorkflow()), "unit"
			}
			for _, word := range words {
				offer(word, what)
			}
			return err
		})
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func (c *cli) completeWorkflows(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
		all, err := r.listWorkflows(ctx, &stepkeepv1.ListWorkflowsRequest{}, maxCompletions)
		for _, w := range all.GetWorkflows() {
			offer(w.GetWorkflowId(), display.State(w))
		}
		return err
	})
}

func (c *cli) completeCheckpoints(cmd *cobra.Command, id, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
		offer(limit.Trusted, "the latest trustworthy one")
		named := map[string]bool{"": true}
		return r.eachCheckpoint(ctx, &stepkeepv1.ListCheckpointsRequest{WorkflowId: id}, func(checkpoint *stepkeepv1.Checkpoint) bool {
			offer(numberOf(checkpoint), display.Trust(checkpoint))
			if name := checkpoint.GetName(); !named[name] {
				named[name] = true
				offer(name, display.Trust(checkpoint))
			}
			return true
		})
	})
}

// completeEffects offers the effects that lie after the checkpoint of a rewind or a fork.
func (c *cli) completeEffects(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
		terms := &stepkeepv1.RewindTerms{Checkpoint: optionalArg(args, 1), DryRun: true}
		trial, err := r.operator.RewindWorkflow(ctx, &stepkeepv1.RewindWorkflowRequest{WorkflowId: optionalArg(args, 0), Terms: terms})
		for _, e := range trial.GetCut().GetEffects() {
			offer(e.GetStep().GetStepId(), display.Enum(e.GetStep().GetKind()))
		}
		return err
	})
}

func (c *cli) completeFailedSteps(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return c.completeSteps(cmd, args[0], stepkeepv1.StepState_STEP_STATE_FAILED, prefix)
}

func (c *cli) completeSteps(cmd *cobra.Command, id string, state stepkeepv1.StepState, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
		all, err := r.listSteps(ctx, &stepkeepv1.ListStepsRequest{WorkflowId: id, State: state})
		for _, s := range all.GetSteps() {
			offer(s.GetStepId(), display.Enum(s.GetState()))
		}
		return err
	})
}

// complete returns the IDs that find offers and that start with prefix. It
// leaves out any that needs quoting: cobra's scripts pass completions through
// the shell's expansions, and an agent's text must never reach those.
func (c *cli) complete(cmd *cobra.Command, prefix string, find func(context.Context, *remote, func(id, state string)) error) ([]cobra.Completion, cobra.ShellCompDirective) {
	var found []cobra.Completion
	offer := func(id, state string) {
		if strings.HasPrefix(id, prefix) && isPlainWord(id) && len(found) < maxCompletions {
			found = append(found, cobra.CompletionWithDesc(id, state))
		}
	}
	err := c.configure(cmd)
	if err == nil {
		err = c.withRemote(func(ctx context.Context, r *remote, _ []string) error {
			ctx, cancel := context.WithTimeout(ctx, completionTimeout)
			defer cancel()
			return find(ctx, r, offer)
		})(cmd, nil)
	}
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

// isPlainWord says whether a shell takes id as it is. A # is special only at
// the start of a word, and numbers repeated steps.
func isPlainWord(id string) bool {
	word := strings.Map(func(r rune) rune {
		if r == '#' || r > '~' {
			return 'x'
		}
		return r
	}, id)
	return shell.Quote(word) == word && display.Escape(id) == id && !strings.ContainsAny(id[:1], "#-")
}
