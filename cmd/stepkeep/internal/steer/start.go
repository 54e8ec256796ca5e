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

// Start returns the command "stepkeep start".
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
			request.Name = args[0]
			request.WorkflowId = args[1]
			request.RequestId = rand.Text()
			data, err := value.Read(args[2:]...)
			if err != nil {
				return err
			}
			request.Input, err = r.OptionalJSON(ctx, request.GetWorkflowId(), data)
			if err != nil {
				return err
			}
			request.InputHash, err = inputHash(data)
			if err != nil {
				return err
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

// inputHash hashes the canonical form of the JSON, or returns nil for nil. So the same input
// attaches to a workflow however it is laid out, and also if an SDK started the workflow.
func inputHash(data []byte) ([]byte, error) {
	if data == nil {
		return nil, nil
	}
	text, err := canonical.JSON(data)
	if err != nil {
		return nil, fmt.Errorf("the input cannot be compared with others: %w", err)
	}
	hash := sha256.Sum256(text)
	return hash[:], nil
}

// parseTime reads a time, or a duration from now. It refuses a time with no offset, whose zone would be a guess.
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

// awaitResult waits for a workflow and writes its result. It fails if the workflow parks, or ends with no result.
func awaitResult(ctx context.Context, c *cli.Env, r *remote.Sidecar, id string) error {
	agent := stepkeepv1.NewAgentServiceClient(r.Blocking)
	request := &stepkeepv1.AwaitWorkflowRequest{WorkflowId: id, UntilEnded: true}
	end, err := agent.AwaitWorkflow(ctx, request)
	if status.Code(err) == codes.Unavailable {
		c.WarnLost(r)
	}
	for status.Code(err) == codes.Unavailable {
		time.Sleep(remote.ReconnectDelay)
		end, err = agent.AwaitWorkflow(ctx, request)
	}
	if err != nil {
		return err
	}
	completed := end.GetState() == stepkeepv1.WorkflowState_WORKFLOW_STATE_COMPLETED
	if c.JSON {
		err = display.JSON(c.Stdout, end)
	} else if completed {
		err = c.PrintValue(ctx, r, id, end.GetResult())
	}
	if err != nil || completed {
		return err
	}
	state := cli.Sentence("workflow", id, display.Enum(end.GetState()))
	return fmt.Errorf("%s: %s; see: %s", state, display.Error(end.GetError()), c.Suggest("status", id))
}
