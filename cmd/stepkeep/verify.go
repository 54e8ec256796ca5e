package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "verify [ID]",
		SuggestFor: []string{"check", "fsck"},
		Short:      "Check one workflow, or all, for damage",
		Long: `Check the hash chain, the values and the derived entries of one workflow, or of
all and of every namespace of memory. It names the first damaged event of each,
and exits with status 1 if anything is damaged.

A head hash vouches for a workflow's whole history. Keep it elsewhere to tell
later whether that history was rewritten.`,
		Example: `  stepkeep verify order-7
  stepkeep verify > heads.txt`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			request := &stepkeepv1.VerifyRequest{}
			if len(args) > 0 {
				request.WorkflowId = args[0]
			}
			stream, err := r.operator.Verify(ctx, request)
			if err != nil {
				return err
			}
			var workflows, namespaces, damaged int
			advance := c.progress("workflows and namespaces checked")
			err = receive(stream, func(finding *stepkeepv1.VerifyResponse) error {
				if finding.GetNamespace() != "" {
					namespaces++
				} else {
					workflows++
				}
				if finding.GetDamage() != "" {
					damaged++
				}
				advance(uint64(workflows+namespaces), 0)
				return c.printFinding(finding, workflows+namespaces == 1)
			})
			checked := display.Count(workflows, "workflow")
			if namespaces > 0 {
				checked += " and " + display.Count(namespaces, "namespace")
			}
			switch {
			case err != nil:
				return err
			case damaged > 0:
				return fmt.Errorf("found damage in %d of %s; check the disk and keep a copy of the store; see what can still be read with: %s; save all that is whole with: %s",
					damaged, checked, c.suggest("history", "ID"), c.suggest("backup", "FILE"))
			case !c.json:
				display.Line(c.stdout, "checked %s: no damage", checked)
			}
			return nil
		}),
	}
}

// printFinding puts the ID last, so that rows align without being held back.
func (c *cli) printFinding(finding *stepkeepv1.VerifyResponse, first bool) error {
	if c.json {
		return display.JSONLine(c.stdout, finding)
	}
	const row = "%-7s  %7v  %-64s  %s"
	if first {
		display.Line(c.stdout, row, "RESULT", "EVENTS", "HEAD HASH", "WORKFLOW")
	}
	result, head := "ok", fmt.Sprintf("%x", finding.GetHeadHash())
	if finding.GetDamage() != "" {
		// The hash of a damaged history is not one to keep.
		result, head = "DAMAGED", "-"
	}
	name := finding.GetWorkflowId()
	if finding.GetNamespace() != "" {
		name = fmt.Sprintf("(namespace %q)", finding.GetNamespace())
	}
	display.Line(c.stdout, row, result, finding.GetSequence(), head, name)
	if sequence := finding.GetDamagedSequence(); sequence > 0 {
		display.Line(c.stdout, "  first damaged event: %d", sequence)
	}
	if finding.GetDamage() != "" {
		display.Line(c.stdout, "  %s", finding.GetDamage())
	}
	return c.stdout.err
}
