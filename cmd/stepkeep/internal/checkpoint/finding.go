package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func verifyCommand(c *cli.Env) *cobra.Command {
	return findingCommand(c, true, &cobra.Command{
		Use:   "verify ID CHECKPOINT",
		Short: "Record that a look at the world bears a checkpoint out",
		Long: `Record that a look at the world bears a checkpoint out. It is refused while
evidence that the plan requires is missing. A stale checkpoint becomes fresh.`,
		Example: `  stepkeep checkpoint verify job-1 3 --evidence rows=1200 --reason 'counted in the warehouse'`,
	})
}

func rejectCommand(c *cli.Env) *cobra.Command {
	return findingCommand(c, false, &cobra.Command{
		Use:   "reject ID CHECKPOINT",
		Short: "Record that a checkpoint's claim does not hold",
		Long: `Record that a checkpoint's claim does not hold. Load passes over it, and while
it is the newest, the workflow parks at its next step.`,
		Example: `  stepkeep checkpoint reject job-1 3 --reason 'the table is empty'`,
	})
}

// findingCommand completes cmd with the flags and the body that verify and reject share.
func findingCommand(c *cli.Env, passed bool, cmd *cobra.Command) *cobra.Command {
	request := auditFlags(cmd)
	request.Finding.Passed = passed
	cmd.Flags().Var((*cmdline.TextFlag)(&request.Finding.Reason), "reason", "`TEXT` that says why")
	cmd.Args = cmdline.ArgsOfUse
	cmd.ValidArgsFunction = c.CompleteArgs
	cmd.RunE = c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		request.WorkflowId = args[0]
		request.Checkpoint = args[1]
		return recordFinding(ctx, c, r, request)
	})
	return cmd
}

// auditFlags adds the flags of every audit, and returns the request that they fill.
func auditFlags(cmd *cobra.Command) *stepkeepv1.AuditCheckpointRequest {
	evidence := evidenceFlag(cmd, "what was seen, as")
	request := &stepkeepv1.AuditCheckpointRequest{Finding: &stepkeepv1.Finding{Evidence: evidence}}
	cmdline.NonEmptyFlag(cmd, &request.AuditedBy, "by", "the `NAME` of who looked (default the user who runs this)")
	return request
}

func recordFinding(ctx context.Context, c *cli.Env, r *remote.Sidecar, request *stepkeepv1.AuditCheckpointRequest) error {
	request.RequestId = rand.Text()
	request.AuditedBy = cmp.Or(request.GetAuditedBy(), cli.UserName())
	reply, err := r.Operator.AuditCheckpoint(ctx, request)
	if err != nil {
		return err
	}
	return c.Print(reply, func(t *display.Table) {
		display.FillCheckpoint(t, reply.GetCheckpoint())
		t.Field("Workflow", display.State(reply.GetWorkflow()))
		t.Field("Next", c.NextAfterChange(ctx, r, reply.GetWorkflow())...)
	})
}
