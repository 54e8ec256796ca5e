package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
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
	if names := strings.Fields(cmd.Use)[1:]; len(args) < len(names) {
		name = strings.Trim(names[len(args)], "[]")
	}
	switch {
	case name == "ID" && cmd.Name() != "start":
		return c.completeWorkflows(cmd, args, prefix)
	case name == "STEP":
		return c.completeSteps(cmd, args[0], stepkeepv1.StepState_STEP_STATE_UNSPECIFIED, prefix)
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

func (c *cli) completeFailedSteps(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return c.completeSteps(cmd, args[0], stepkeepv1.StepState_STEP_STATE_FAILED, prefix)
}

func (c *cli) completeSteps(cmd *cobra.Command, id string, state stepkeepv1.StepState, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.complete(cmd, prefix, func(ctx context.Context, r *remote, offer func(id, state string)) error {
		all, err := r.listSteps(ctx, id, state)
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
