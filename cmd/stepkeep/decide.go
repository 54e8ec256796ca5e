package main

import (
	"cmp"
	"context"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) approveCommand() *cobra.Command {
	var answer document
	cmd := c.decideCommand(stepkeepv1.Decision_DECISION_APPROVE, &answer, &cobra.Command{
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
	answer.typedFlag(cmd, "answer", "the answer to a question, or the edited result, as `JSON`")
	answer.fileFlag(cmd, "answer-file", "the answer is the JSON in `FILE`")
	return cmd
}

func (c *cli) denyCommand() *cobra.Command {
	return c.decideCommand(stepkeepv1.Decision_DECISION_DENY, &document{}, &cobra.Command{
		Use:        "deny APPROVAL",
		SuggestFor: []string{"reject", "decline"},
		Short:      "Say no to an approval",
		Long: `Say no to an approval. Its step fails with the code "denied". A step under
review has already had its effect, which is not undone.`,
		Example: `  stepkeep deny ap-3f9c0a51d27be8640c1d --reason 'the amount is wrong'`,
	})
}

// decideCommand gives cmd what approve and deny share.
func (c *cli) decideCommand(decision stepkeepv1.Decision, answer *document, cmd *cobra.Command) *cobra.Command {
	request := &stepkeepv1.DecideApprovalRequest{Decision: decision}
	cmd.Args, cmd.ValidArgsFunction = argsOfUse, c.completeArgs
	cmd.RunE = c.withRemote(func(ctx context.Context, r *remote, args []string) error {
		request.ApprovalId = args[0]
		request.DecidedBy = cmp.Or(request.GetDecidedBy(), userName())
		data, err := answer.read()
		if err != nil {
			return err
		}
		// The action is read first, so that no call can fail once the decision is made.
		before, err := r.operator.GetApproval(ctx, &stepkeepv1.GetApprovalRequest{ApprovalId: args[0]})
		if err != nil {
			return err
		}
		shown, err := r.readApproval(ctx, before)
		if err != nil {
			return err
		}
		request.Answer, err = r.optionalJSON(ctx, shown.GetWorkflowId(), data)
		if err != nil {
			return err
		}
		reply, err := r.operator.DecideApproval(ctx, request)
		if err != nil {
			return err
		}
		if shown.GetState() != stepkeepv1.ApprovalState_APPROVAL_STATE_PENDING {
			c.warn("approval %s was already %s; nothing was changed", args[0], display.Enum(shown.GetState()))
		}
		shown.Approval, shown.answer, shown.schema = reply.GetApproval(), display.JSONLines(data), nil
		return c.print(reply, func(t *display.Table) { c.fillApproval(t, shown) })
	})
	cmd.Flags().Var((*textFlag)(&request.Reason), "reason", "`TEXT` that says why, for the workflow and its history")
	filledFlag(cmd, &request.DecidedBy, "by", "the `NAME` of who decides (default the user who runs this)")
	return cmd
}

// userName is "" for a user with no name, as in a container. The sidecar then records its own default.
func userName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}
