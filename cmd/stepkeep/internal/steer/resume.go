package steer

import (
	"context"
	"crypto/rand"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Resume returns the command "stepkeep resume".
func Resume(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.ResumeWorkflowRequest{}
	cmd := &cobra.Command{
		Use:        "resume ID",
		SuggestFor: []string{"retry", "unpause"},
		Short:      "Reopen a parked or failed workflow, keeping every recorded result",
		Long: `Reopen a parked or failed workflow, keeping every recorded result. It goes on
when a worker takes it, or its agent next executes it.

The step whose error ended the workflow is re-armed, unless another step began
after it failed: then name the steps with --step, or give --keep-failures.
A guarded step that may have had its effect becomes uncertain, and does not
run again until it is reconciled or resolved.`,
		Example: `  stepkeep resume order-7
  stepkeep resume order-7 --step fetch --step 'llm#2'`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			request.WorkflowId = args[0]
			request.RequestId = rand.Text()
			request.Seen = seen
			reply, err := r.Operator.ResumeWorkflow(ctx, request)
			if err != nil {
				return err
			}
			return c.PrintChange(ctx, r, reply, reply.GetWorkflow(), reply.GetRearmedSteps()...)
		}),
	}
	cmdline.EachText(cmd, "step", "re-arm this failed `STEP` (can be repeated)", func(step string) error {
		request.StepIds = append(request.StepIds, step)
		return nil
	})
	cmd.Flags().BoolVar(&request.KeepFailures, "keep-failures", false, "re-arm nothing, so that the code sees the same errors again")
	cmd.Flags().BoolVar(&request.CaughtUp, "caught-up", false,
		"after a restore: it did nothing that the backup lacks, so its guarded steps may run")
	cmd.MarkFlagsMutuallyExclusive("step", "keep-failures")
	cmdline.Must(cmd.RegisterFlagCompletionFunc("step", completeFailedSteps(c)))
	return cmd
}

func completeFailedSteps(c *cli.Env) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return c.Complete(cmd, prefix, cli.FindSteps(args[0], stepkeepv1.StepState_STEP_STATE_FAILED))
	}
}
