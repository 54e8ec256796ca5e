package answer

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// listedAction is how many characters of an action the list shows.
const listedAction = 60

// Approvals returns the command "stepkeep approvals".
func Approvals(c *cli.Env) *cobra.Command {
	var workflowID string
	var action bool
	cmd := &cobra.Command{
		Use:   "approvals [APPROVAL]",
		Short: "List pending approvals, or show one with its whole action",
		Example: `  stepkeep approvals
  stepkeep approvals --workflow order-7
  stepkeep approvals ap-3f9c0a51d27be8640c1d
  stepkeep approvals ap-3f9c0a51d27be8640c1d --action > draft.json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && action {
				return errors.New("APPROVAL is missing: an action belongs to one approval")
			}
			if len(args) == 1 && workflowID != "" {
				return errors.New("--workflow filters the list, so leave out APPROVAL")
			}
			return nil
		},
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			if len(args) == 0 {
				return printApprovals(ctx, c, r, workflowID)
			}
			reply, err := r.Operator.GetApproval(ctx, &stepkeepv1.GetApprovalRequest{ApprovalId: args[0]})
			switch {
			case err != nil:
				return err
			case action:
				return c.PrintValue(ctx, r, reply.GetApproval().GetWorkflowId(), reply.GetAction())
			case c.JSON:
				return display.JSON(c.Stdout, reply)
			}
			shown, err := readApproval(ctx, r, reply)
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) { fillApproval(c, t, shown) })
		}),
	}
	cmdline.NonEmptyFlag(cmd, &workflowID, "workflow", "only those of the workflow with this `ID`")
	cmd.Flags().BoolVar(&action, "action", false, "write only the exact action of APPROVAL")
	cmdline.Must(cmd.RegisterFlagCompletionFunc("workflow", c.CompleteWorkflows))
	return cmd
}

func printApprovals(ctx context.Context, c *cli.Env, r *remote.Sidecar, workflowID string) error {
	all, err := r.ListApprovals(ctx, workflowID)
	if err != nil {
		return err
	}
	for _, id := range all.GetDamagedWorkflowIds() {
		c.Warn("an approval of workflow %q is damaged and is not listed; run: %s", id, c.Suggest("verify", id))
	}
	if c.JSON {
		return display.JSON(c.Stdout, all)
	}
	var t display.Table
	t.Row("APPROVAL", "WORKFLOW", "STEP", "KIND", "OPENED", "EXPIRES", "ACTION")
	for _, a := range all.GetApprovals() {
		// A list has no values, so each action takes a call.
		reply, err := r.Operator.GetApproval(ctx, &stepkeepv1.GetApprovalRequest{ApprovalId: a.GetApprovalId()})
		action, _ := display.Value(reply.GetAction())
		if diff := display.MemoryDiff(a, []byte(reply.GetAction().GetJson())); diff != nil {
			action = diff[0]
		}
		switch status.Code(err) {
		case codes.OK:
		case codes.NotFound: // Its workflow has just been deleted.
			continue
		case codes.DataLoss:
			action = "(damaged)"
		default:
			return err
		}
		t.Row(a.GetApprovalId(), a.GetWorkflowId(), a.GetStepId(), display.Enum(a.GetKind()),
			display.Time(a.GetCreateTime()), display.Time(a.GetExpireTime()), display.Abbreviate(action, listedAction))
	}
	return t.Write(c.Stdout)
}

// An approval is an Approval with its values in full, as lines to print. Nobody should have to
// decide after seeing only the start of an action.
type approval struct {
	*stepkeepv1.Approval
	action, answer, schema []string
}

func readApproval(ctx context.Context, r *remote.Sidecar, reply *stepkeepv1.GetApprovalResponse) (approval, error) {
	lines := func(v *stepkeepv1.Value) ([]string, error) {
		data, err := r.ReadValue(ctx, reply.GetApproval().GetWorkflowId(), v)
		if diff := display.MemoryDiff(reply.GetApproval(), data); diff != nil {
			return diff, err
		}
		if v.GetKind() == nil || remote.HoldsJSON(v) {
			return display.JSONLines(data), err
		}
		return []string{display.Raw(data)}, err
	}
	a := approval{Approval: reply.GetApproval(), schema: display.JSONLines([]byte(reply.GetSchemaJson()))}
	var err error
	a.action, err = lines(reply.GetAction())
	if err == nil {
		a.answer, err = lines(reply.GetAnswer())
	}
	return a, err
}

func fillApproval(c *cli.Env, t *display.Table, a approval) {
	t.Field("Approval", a.GetApprovalId())
	t.Field("Workflow", a.GetWorkflowId())
	t.Field("Step", a.GetStepId())
	t.Field("Kind", display.Enum(a.GetKind()))
	t.Field("Opened", display.Time(a.GetCreateTime()))
	t.Field("Action", a.action...)
	t.Field("Schema", a.schema...)
	t.Field("State", display.SetAside(display.Enum(a.GetState()), a.GetSetAside()))
	t.Field("By", a.GetDecidedBy())
	t.Field("Reason", a.GetReason())
	t.Field("Settled", display.Time(a.GetDecideTime()))
	t.Field("Stale at", display.Time(a.GetStaleTime()))
	t.Field("Answer", a.answer...)
	if a.GetState() != stepkeepv1.ApprovalState_APPROVAL_STATE_PENDING {
		return
	}
	t.Field("Expires", display.Time(a.GetExpireTime()))
	next := c.NextForApproval(a.GetApprovalId(), a.GetKind() == stepkeepv1.ApprovalKind_APPROVAL_KIND_QUESTION)
	if a.GetKind() == stepkeepv1.ApprovalKind_APPROVAL_KIND_REVIEW {
		next = append(next, "to edit:    "+c.Suggest("approve --answer JSON", a.GetApprovalId()))
	}
	t.Field("Next", next...)
}
