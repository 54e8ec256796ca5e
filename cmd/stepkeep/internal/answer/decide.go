package answer

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Approve returns the command "stepkeep approve".
func Approve(c *cli.Env) *cobra.Command {
	var answer input.Document
	cmd := decideCommand(c, stepkeepv1.Decision_DECISION_APPROVE, &answer, &cobra.Command{
		Use:        "approve APPROVAL",
		SuggestFor: []string{"accept", "answer"},
		Short:      "Say yes to an approval, answer a question or accept a result",
		Long: `Say yes to an approval. First read its action with "stepkeep approvals APPROVAL".

A question needs an answer. For a review, an answer replaces the held result.
The first decision stands, and repeating it is harmless.`,
		Example: `  stepkeep approve ap-3f9c0a51d27be8640c1d --reason 'matches the invoice'
  stepkeep approve ap-3f9c0a51d27be8640c1d --answer '{"account": "savings"}'
  stepkeep approve ap-3f9c0a51d27be8640c1d --answer-file draft.json`,
	})
	answer.TypedFlag(cmd, "answer", "the answer to a question, or the edited result, as `JSON`")
	answer.FileFlag(cmd, "answer-file", "the answer is the JSON in `FILE`")
	return cmd
}

// Deny returns the command "stepkeep deny".
func Deny(c *cli.Env) *cobra.Command {
	return decideCommand(c, stepkeepv1.Decision_DECISION_DENY, &input.Document{}, &cobra.Command{
		Use:        "deny APPROVAL",
		SuggestFor: []string{"reject", "decline"},
		Short:      "Say no to an approval",
		Long: `Say no to an approval. Its step fails with the code "denied". A step under
review has already had its effect, which is not undone.`,
		Example: `  stepkeep deny ap-3f9c0a51d27be8640c1d --reason 'the amount is wrong'`,
	})
}

// decideCommand completes cmd with the flags and the body that approve and deny share.
func decideCommand(c *cli.Env, decision stepkeepv1.Decision, answer *input.Document, cmd *cobra.Command) *cobra.Command {
	request := &stepkeepv1.DecideApprovalRequest{Decision: decision}
	cmd.Args = cmdline.ArgsOfUse
	cmd.ValidArgsFunction = c.CompleteArgs
	cmd.RunE = c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		request.ApprovalId = args[0]
		request.DecidedBy = cmp.Or(request.GetDecidedBy(), cli.UserName())
		data, err := answer.Read()
		if err != nil {
			return err
		}
		// The action is read first, so that no call can fail once the decision is made.
		before, err := r.Operator.GetApproval(ctx, &stepkeepv1.GetApprovalRequest{ApprovalId: args[0]})
		if err != nil {
			return err
		}
		shown, err := readApproval(ctx, r, before)
		if err != nil {
			return err
		}
		request.Answer, err = r.OptionalJSON(ctx, shown.GetWorkflowId(), data)
		if err != nil {
			return err
		}
		reply, err := r.Operator.DecideApproval(ctx, request)
		if err != nil {
			return err
		}
		if shown.GetState() != stepkeepv1.ApprovalState_APPROVAL_STATE_PENDING {
			c.Warn("approval %s was already %s; nothing was changed", args[0], display.Enum(shown.GetState()))
		}
		shown.Approval = reply.GetApproval()
		shown.answer = display.JSONLines(data)
		shown.schema = nil
		return c.Print(reply, func(t *display.Table) { fillApproval(c, t, shown) })
	})
	cmd.Flags().Var((*cmdline.TextFlag)(&request.Reason), "reason", "`TEXT` that says why, for the workflow and its history")
	cmdline.NonEmptyFlag(cmd, &request.DecidedBy, "by", "the `NAME` of who decides (default the user who runs this)")
	return cmd
}
