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

// The shell waits for a completion, so the search stops at these limits and offers what it has found.
const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 10_000
)

// A Finder asks the sidecar for candidates, and passes each to offer with a short description.
type Finder func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error

// CompleteArgs completes the next argument. The name of that argument in the command's Use
// line decides what is offered.
func (c *Env) CompleteArgs(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var name string
	if names := cmdline.ArgNames(cmd); len(args) < len(names) {
		name = strings.Trim(names[len(args)], "[]")
	}
	switch {
	case name == "FILE":
		return nil, cobra.ShellCompDirectiveDefault
	case name == "on|off":
		return []cobra.Completion{"on", "off"}, cobra.ShellCompDirectiveNoFileComp
	case name == "ID" && cmd.Name() != "start": // The ID of start is a new one.
		return c.Complete(cmd, prefix, findWorkflows)
	case name == "STEP":
		return c.Complete(cmd, prefix, FindSteps(args[0], stepkeepv1.StepState_STEP_STATE_UNSPECIFIED))
	case name == "CHECKPOINT":
		return c.Complete(cmd, prefix, findCheckpoints(args[0]))
	case name == "NAMESPACE":
		return c.Complete(cmd, prefix, findNamespaces)
	case name == "KEY" || name == "PREFIX":
		return c.Complete(cmd, prefix, findKeys(args[0], prefix))
	case name == "APPROVAL":
		return c.Complete(cmd, prefix, findApprovals)
	case name == "UNIT":
		return c.Complete(cmd, prefix, findUnits(args[0]))
	case name == "NAME" && cmd.Name() == "signal":
		return c.Complete(cmd, prefix, findSignals(args[0]))
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// CompleteWorkflows completes a flag that takes a workflow's ID.
func (c *Env) CompleteWorkflows(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.Complete(cmd, prefix, findWorkflows)
}

// Complete returns the IDs that find offers and that start with prefix. It leaves out any ID
// that needs quoting: cobra's scripts pass completions through the shell's expansions, and
// text that an agent chose must never reach those.
func (c *Env) Complete(cmd *cobra.Command, prefix string, find Finder) ([]cobra.Completion, cobra.ShellCompDirective) {
	var found []cobra.Completion
	offer := func(id, description string) {
		if strings.HasPrefix(id, prefix) && isPlainWord(id) && len(found) < maxCompletions {
			found = append(found, cobra.CompletionWithDesc(id, description))
		}
	}
	search := c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
		ctx, cancel := context.WithTimeout(ctx, completionTimeout)
		defer cancel()
		return find(ctx, r, offer)
	})
	err := c.configure(cmd)
	if err == nil {
		err = search(cmd, nil)
	}
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

// isPlainWord says whether a shell takes id as it is. It allows a # after the first character,
// because the IDs of repeated steps have one, and a shell treats it specially only at the start.
func isPlainWord(id string) bool {
	word := strings.Map(func(r rune) rune {
		if r == '#' || r > '~' {
			return 'x'
		}
		return r
	}, id)
	return shell.Quote(word) == word && display.Escape(id) == id && !strings.ContainsAny(id[:1], "#-")
}

func findWorkflows(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
	all, err := r.ListWorkflows(ctx, &stepkeepv1.ListWorkflowsRequest{}, maxCompletions)
	for _, w := range all.GetWorkflows() {
		offer(w.GetWorkflowId(), display.State(w))
	}
	return err
}

// FindSteps finds a workflow's steps that are in a state, or all of them for the zero state.
func FindSteps(workflowID string, state stepkeepv1.StepState) Finder {
	return func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
		all, err := r.ListSteps(ctx, &stepkeepv1.ListStepsRequest{WorkflowId: workflowID, State: state})
		for _, s := range all.GetSteps() {
			offer(s.GetStepId(), display.Enum(s.GetState()))
		}
		return err
	}
}

// findCheckpoints offers every number, and each name once, for the newest checkpoint that has it.
func findCheckpoints(workflowID string) Finder {
	return func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
		offer(limit.Trusted, "the latest trustworthy one")
		offered := map[string]bool{"": true}
		request := &stepkeepv1.ListCheckpointsRequest{WorkflowId: workflowID}
		return r.EachCheckpoint(ctx, request, func(checkpoint *stepkeepv1.Checkpoint) bool {
			offer(fmt.Sprint(checkpoint.GetNumber()), display.Trust(checkpoint))
			if name := checkpoint.GetName(); !offered[name] {
				offered[name] = true
				offer(name, display.Trust(checkpoint))
			}
			return true
		})
	}
}

func findNamespaces(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
	all, err := r.ListNamespaces(ctx)
	for _, n := range all.GetNamespaces() {
		offer(n.GetName(), display.Count(n.GetKeys(), "key"))
	}
	return err
}

func findKeys(namespace, prefix string) Finder {
	return func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
		all, err := r.ListMemory(ctx, namespace, prefix)
		for _, m := range all.GetMemories() {
			offer(m.GetKey(), fmt.Sprint("version ", m.GetVersion()))
		}
		return err
	}
}

func findApprovals(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
	all, err := r.ListApprovals(ctx, "")
	for _, a := range all.GetApprovals() {
		offer(a.GetApprovalId(), display.Enum(a.GetKind()))
	}
	return err
}

func findUnits(workflowID string) Finder {
	return func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
		reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: workflowID})
		for _, unit := range display.Units(reply.GetWorkflow()) {
			offer(unit, "unit")
		}
		return err
	}
}

func findSignals(workflowID string) Finder {
	return func(ctx context.Context, r *remote.Sidecar, offer func(id, description string)) error {
		reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: workflowID})
		for _, name := range remote.AwaitedSignals(reply) {
			offer(name, "awaited")
		}
		return err
	}
}
