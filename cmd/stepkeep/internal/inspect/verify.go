package inspect

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Verify returns the command "stepkeep verify".
func Verify(c *cli.Env) *cobra.Command {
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
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request := &stepkeepv1.VerifyRequest{}
			if len(args) > 0 {
				request.WorkflowId = args[0]
			}
			stream, err := r.Operator.Verify(ctx, request)
			if err != nil {
				return err
			}
			var workflows, namespaces, damaged int
			advance := c.Progress("workflows and namespaces checked")
			err = remote.Receive(stream, func(finding *stepkeepv1.VerifyResponse) error {
				if finding.GetNamespace() != "" {
					namespaces++
				} else {
					workflows++
				}
				if finding.GetDamage() != "" {
					damaged++
				}
				advance(uint64(workflows+namespaces), 0)
				return printFinding(c, finding, workflows+namespaces == 1)
			})
			checked := display.Count(workflows, "workflow")
			if namespaces > 0 {
				checked += " and " + display.Count(namespaces, "namespace")
			}
			switch {
			case err != nil:
				return err
			case damaged > 0:
				return fmt.Errorf("found damage in %d of %s; check the disk and keep a copy of the store; "+
					"see what can still be read with: %s; save all that is whole with: %s",
					damaged, checked, c.Suggest("history", "ID"), c.Suggest("backup", "FILE"))
			case !c.JSON:
				display.Line(c.Stdout, "checked %s: no damage", checked)
			}
			return nil
		}),
	}
}

// printFinding prints one row. The ID comes last and the other columns have fixed widths, so
// each row can be printed as soon as it arrives.
func printFinding(c *cli.Env, finding *stepkeepv1.VerifyResponse, first bool) error {
	if c.JSON {
		return display.JSONLine(c.Stdout, finding)
	}
	const row = "%-7s  %7v  %-64s  %s"
	if first {
		display.Line(c.Stdout, row, "RESULT", "EVENTS", "HEAD HASH", "WORKFLOW")
	}
	result := "ok"
	head := fmt.Sprintf("%x", finding.GetHeadHash())
	if finding.GetDamage() != "" {
		// Nobody should keep the hash of a damaged history as proof.
		result = "DAMAGED"
		head = "-"
	}
	name := finding.GetWorkflowId()
	if finding.GetNamespace() != "" {
		name = fmt.Sprintf("(namespace %q)", finding.GetNamespace())
	}
	display.Line(c.Stdout, row, result, finding.GetSequence(), head, name)
	if sequence := finding.GetDamagedSequence(); sequence > 0 {
		display.Line(c.Stdout, "  first damaged event: %d", sequence)
	}
	if finding.GetDamage() != "" {
		display.Line(c.Stdout, "  %s", finding.GetDamage())
	}
	return c.Stdout.Err
}
