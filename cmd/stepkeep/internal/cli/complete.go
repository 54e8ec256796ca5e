package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// Completion holds up the shell, so it offers what it has found by then.
const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 10_000
)

// CompleteArgs completes the arguments of a command's Use line that the sidecar knows.
func (c *Env) CompleteArgs(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var name string
	if names := cmdline.ArgNames(cmd); len(args) < len(names) {
		name = strings.Trim(names[len(args)], "[]")
	}
	switch {
	case name == "ID" && cmd.Name() != "start":
		return c.CompleteWorkflows(cmd, args, prefix)
	case name == "STEP":
		return c.CompleteSteps(cmd, args[0], stepkeepv1.StepState_STEP_STATE_UNSPECIFIED, prefix)
	case name == "FILE":
		return nil, cobra.ShellCompDirectiveDefault
	case name == "on|off":
		return []cobra.Completion{"on", "off"}, cobra.ShellCompDirectiveNoFileComp
	case name == "CHECKPOINT":
		return c.completeCheckpoints(cmd, args[0], prefix)
	case name == "NAMESPACE":
		return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
			all, err := r.ListNamespaces(ctx)
			for _, n := range all.GetNamespaces() {
				offer(n.GetName(), display.Count(n.GetKeys(), "key"))
			}
			return err
		})
	case name == "KEY" || name == "PREFIX":
		return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
			all, err := r.ListMemory(ctx, args[0], prefix)
			for _, m := range all.GetMemories() {
				offer(m.GetKey(), fmt.Sprint("version ", m.GetVersion()))
			}
			return err
		})
	case name == "APPROVAL":
		return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
			all, err := r.ListApprovals(ctx, "")
			for _, a := range all.GetApprovals() {
				offer(a.GetApprovalId(), display.Enum(a.GetKind()))
			}
			return err
		})
	case name == "UNIT" || name == "NAME" && cmd.Name() == "signal":
		return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
			reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: args[0]})
			words, what := remote.AwaitedSignals(reply), "awaited"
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

func (c *Env) CompleteWorkflows(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
		all, err := r.ListWorkflows(ctx, &stepkeepv1.ListWorkflowsRequest{}, maxCompletions)
		for _, w := range all.GetWorkflows() {
			offer(w.GetWorkflowId(), display.State(w))
		}
		return err
	})
}

func (c *Env) completeCheckpoints(cmd *cobra.Command, id, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
		offer(limit.Trusted, "the latest trustworthy one")
		named := map[string]bool{"": true}
		return r.EachCheckpoint(ctx, &stepkeepv1.ListCheckpointsRequest{WorkflowId: id}, func(checkpoint *stepkeepv1.Checkpoint) bool {
			offer(fmt.Sprint(checkpoint.GetNumber()), display.Trust(checkpoint))
			if name := checkpoint.GetName(); !named[name] {
				named[name] = true
				offer(name, display.Trust(checkpoint))
			}
			return true
		})
	})
}

func (c *Env) CompleteSteps(cmd *cobra.Command, id string, state stepkeepv1.StepState, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.Complete(cmd, prefix, func(ctx context.Context, r *remote.Sidecar, offer func(id, state string)) error {
		all, err := r.ListSteps(ctx, &stepkeepv1.ListStepsRequest{WorkflowId: id, State: state})
		for _, s := range all.GetSteps() {
			offer(s.GetStepId(), display.Enum(s.GetState()))
		}
		return err
	})
}

// Complete returns the IDs that find offers and that start with prefix. It
// leaves out any that needs quoting: cobra's scripts pass completions through
// the shell's expansions, and an agent's text must never reach those.
func (c *Env) Complete(cmd *cobra.Command, prefix string, find func(context.Context, *remote.Sidecar, func(id, state string)) error) ([]cobra.Completion, cobra.ShellCompDirective) {
	var found []cobra.Completion
	offer := func(id, state string) {
		if strings.HasPrefix(id, prefix) && isPlainWord(id) && len(found) < maxCompletions {
			found = append(found, cobra.CompletionWithDesc(id, state))
		}
	}
	err := c.configure(cmd)
	if err == nil {
		err = c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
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
