package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func saveCommand(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.SaveCheckpointRequest{}
	var path string
	var dirs []string
	cmd := &cobra.Command{
		Use:   "save ID",
		Short: "Save an agent's state, to load after a crash",
		Long: `Save an agent's state, to load after a crash. It creates the workflow if need
be, and returns once the state is on disk.`,
		Example: `  stepkeep checkpoint save job-1 --state state.json --step extract-1
  jq '.page += 1' state.json | stepkeep checkpoint save job-1 --state - --if-newest 1`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if path == "" {
				return errors.New("--state FILE is missing; - is standard input")
			}
			return nil
		},
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			request.WorkflowId = id
			request.RequestId = rand.Text()
			state, err := input.ReadText(path)
			if err != nil {
				return err
			}
			// The state must be JSON, but it is saved as it was laid out.
			if _, err := input.FileJSON(path, state); err != nil {
				return err
			}
			if err := addSnapshots(ctx, r, request, dirs); err != nil {
				return err
			}
			request.State, err = r.MakeValue(ctx, id, state, true)
			if err != nil {
				return err
			}
			reply, err := r.Agent.SaveCheckpoint(ctx, request)
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) {
				saved := reply.GetCheckpoint()
				t.Row(fmt.Sprintf("saved checkpoint %s of workflow %q", display.Checkpoint(saved), id))
				if request.GetComplete() {
					t.Row(cli.Sentence("workflow", id, "completed"))
				} else if saved.GetRequired() {
					t.Row("  the plan requires an audit of it; see: " + c.Suggest("checkpoint show", id, numberOf(saved)))
				}
			})
		}),
	}
	cmd.Flags().StringVar(&path, "state", "", "the state is the JSON in `FILE` (- is standard input)")
	cmdline.NonEmptyFlag(cmd, &request.LastCompletedStep, "step", "the last `STEP` that is done, in the agent's own words")
	cmdline.NonEmptyFlag(cmd, &request.Name, "name", "the `NAME` by which a plan or an audit knows it (default \"checkpoint\")")
	cmdline.NonEmptyFlag(cmd, &request.Version, "version", "the `VERSION` of the agent's code")
	request.Evidence = evidenceFlag(cmd, "what supports it, as")
	cmd.Flags().Func("valid-for", "it goes stale after this `DURATION`, such as 90m", func(s string) (err error) {
		request.ValidFor, err = parseValidity(s)
		return err
	})
	cmdline.NumberFlag(cmd, "if-newest", 0, "save only if the newest checkpoint is number `N`, or with 0 if there is none",
		func(n uint32) { request.IfNewest = &n })
	cmd.Flags().BoolVar(&request.Complete, "complete", false, "also complete the workflow, with the state as its result")
	cmdline.PathsFlag(cmd, &dirs, "workspace", "also save the files in `DIR`")
	return cmd
}

func parseValidity(s string) (*durationpb.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return nil, errors.New("write a positive duration, such as 90s, 30m or 48h")
	}
	return durationpb.New(d), nil
}

// addSnapshots takes a snapshot of each directory and adds it to the request. It names them as
// the SDKs do: workspace, workspace#2 and so on.
func addSnapshots(ctx context.Context, r *remote.Sidecar, request *stepkeepv1.SaveCheckpointRequest, dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	// A peek saves nothing. It returns the previous snapshots, on which the new ones build.
	request.Peek = true
	peeked, err := r.Agent.SaveCheckpoint(ctx, request)
	if err != nil {
		return err
	}
	request.Peek = false
	for i, dir := range dirs {
		s := &stepkeepv1.Snapshot{Environment: "workspace"}
		if i > 0 {
			s.Environment += fmt.Sprint("#", i+1)
		}
		dir, err = filepath.Abs(dir)
		if err != nil {
			return err
		}
		var base *stepkeepv1.BlobRef
		for _, last := range peeked.GetBases() {
			if last.GetEnvironment() == s.GetEnvironment() {
				base = last.GetBlob()
			}
		}
		s.Directory = []byte(dir)
		files := filesOf(r, request.GetWorkflowId())
		s.Blob, err = files.Open(dir).Snapshot(ctx, base)
		if err != nil {
			return err
		}
		request.Snapshots = append(request.Snapshots, s)
	}
	return nil
}
