package steer

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/canonical"
)

func Start(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.StartWorkflowRequest{Labels: map[string]string{}, Budgets: map[string]float64{}}
	var value input.Document
	var wait bool
	cmd := &cobra.Command{
		Use:        "start NAME ID [JSON]",
		SuggestFor: []string{"run", "create", "submit"},
		Short:      "Create a workflow for a worker to run",
		Long: `Create a workflow for a worker that has registered NAME, with JSON as its input.

If ID exists with the same name and input, nothing changes, so this is safe to
repeat. With another name or input it is refused.`,
		Example: `  stepkeep start checkout order-7 '{"cents": 100}'
  stepkeep start report weekly-12 --at 2030-01-07T09:00:00+01:00 --label team=docs
  stepkeep start research q-42 --input-file question.json --budget usd=5 --wait > answer.json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request.Name, request.WorkflowId, request.RequestId = args[0], args[1], rand.Text()
			data, err := value.Read(args[2:]...)
			if err != nil {
				return err
			}
			request.Input, err = r.OptionalJSON(ctx, request.GetWorkflowId(), data)
			if err != nil {
				return err
			}
			if data != nil { // so that the same input attaches however it is spelled, from an SDK too
				spelled, err := canonical.JSON(data)
				if err != nil {
					return fmt.Errorf("the input cannot be compared with others: %w", err)
				}
				hash := sha256.Sum256(spelled)
				request.InputHash = hash[:]
			}
			reply, err := r.Agent.StartWorkflow(ctx, request)
			if err != nil {
				return err
			}
			w := reply.GetWorkflow()
			if !wait {
				return c.Print(reply, func(t *display.Table) {
					t.Row(startSentence(reply))
					c.FillChange(ctx, r, t, w)
				})
			}
			// Standard output is kept for the result.
			if !reply.GetCreated() {
				c.Warn("%s", startSentence(reply))
			}
			if w.GetNoWorker() {
				c.Warn("%s; waiting for one", display.NoWorker(w))
			}
			return awaitResult(ctx, c, r, w.GetWorkflowId())
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	value.TypedFlag(cmd, "input", "its input as `JSON`, in place of the last argument")
	value.FileFlag(cmd, "input-file", "its input is the JSON in `FILE`")
	flags.Func("at", "hold it back until `TIME`: RFC 3339, or a duration from now such as 90m", func(s string) error {
		at, err := parseTime(s)
		request.StartTime = timestamppb.New(at)
		return err
	})
	cmdline.PairFlag(cmd, request.Labels, "label", "KEY=VALUE", "give it the label", cmdline.AsText)
	cmdline.NonEmptyFlag(cmd, &request.Version, "version", "only a worker that accepts this `VERSION` runs it")
	cmdline.PairFlag(cmd, request.Budgets, "budget", "UNIT=LIMIT", "park it when its spending reaches", cmdline.ParseAmount)
	flags.BoolVar(&wait, "wait", false, "wait until it ends, and write only its result")
	return cmd
}

// parseTime takes no time without an offset, which could be that of several zones.
func parseTime(s string) (time.Time, error) {
	if d, err := time.ParseDuration(s); err == nil && d >= 0 {
		return time.Now().Add(d), nil
	}
	t, err := time.Parse(time.RFC3339, s)
	if err != nil {
		return t, errors.New("give a time with its offset, such as 2030-01-07T09:00:00Z, or a duration from now in h, m or s, such as 48h")
	}
	return t, nil
}

func startSentence(reply *stepkeepv1.StartWorkflowResponse) string {
	w := reply.GetWorkflow()
	switch {
	case !reply.GetCreated():
		return fmt.Sprintf("attached to workflow %q, which exists with this name and input; nothing was changed", w.GetWorkflowId())
	case w.GetStartTime() != nil:
		return fmt.Sprintf("created workflow %q, to start at %s", w.GetWorkflowId(), display.Time(w.GetStartTime()))
	}
	return fmt.Sprintf("created workflow %q", w.GetWorkflowId())
}

// awaitResult writes a workflow's result, and fails if it parks or ends with none.
func awaitResult(ctx context.Context, c *cli.Env, r *remote.Sidecar, id string) error {
	request := &stepkeepv1.AwaitWorkflowRequest{WorkflowId: id, UntilEnded: true}
	end, err := stepkeepv1.NewAgentServiceClient(r.Blocking).AwaitWorkflow(ctx, request)
	if status.Code(err) == codes.Unavailable {
		c.WarnLost(r)
	}
	for status.Code(err) == codes.Unavailable {
		time.Sleep(remote.ReconnectDelay)
		end, err = stepkeepv1.NewAgentServiceClient(r.Blocking).AwaitWorkflow(ctx, request)
	}
	completed := end.GetState() == stepkeepv1.WorkflowState_WORKFLOW_STATE_COMPLETED
	if err == nil && c.JSON {
		err = display.JSON(c.Stdout, end)
	} else if completed {
		err = c.PrintValue(ctx, r, id, end.GetResult())
	}
	if err != nil || completed {
		return err
	}
	return fmt.Errorf("%s: %s; see: %s", cli.Sentence("workflow", id, display.Enum(end.GetState())), display.Error(end.GetError()), c.Suggest("status", id))
}
