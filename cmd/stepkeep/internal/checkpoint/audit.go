package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// auditOutput is how much of the end of a command's output becomes evidence.
const auditOutput = 16 << 10

func auditCommand(c *cli.Env) *cobra.Command {
	key := "output"
	var dirs dirFlag
	cmd := &cobra.Command{
		Use:   "audit ID CHECKPOINT -- COMMAND...",
		Short: "Run a command that looks at the world, and record what it finds",
		Long: `Run a command that looks at the world, and record what it finds. If it exits
with status 0 the checkpoint is verified, and otherwise rejected. Its output is
the evidence. It gets the checkpoint's state on standard input.

If the checkpoint has a workspace, the directory must hold its files, before the
command and after. With --dir the command runs in a copy, which is made if need be.

A command that cannot start, or that a signal ends, has found nothing.
The exit status is 0 for verified, 4 for rejected and 1 for no finding.`,
		Example:           `  stepkeep checkpoint audit job-1 built --evidence-key tests -- go test ./...`,
		Args:              cmdline.ArgsAndCommand,
		ValidArgsFunction: c.CompleteArgs,
	}
	request := auditFlags(cmd)
	cmdline.NonEmptyFlag(cmd, &key, "evidence-key", "keep its output as the evidence `KEY` (default \"output\")")
	dirs.add(cmd)
	cmd.RunE = c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		id := args[0]
		finding := request.GetFinding()
		if _, given := finding.GetEvidence()[key]; given {
			return cmdline.Usage(fmt.Errorf("both --evidence and the command's output give the evidence %q; keep one", key))
		}
		loaded, err := loadCheckpoint(ctx, r, id, args[1])
		if err != nil {
			return err
		}
		request.WorkflowId = id
		request.Checkpoint = numberOf(loaded.GetCheckpoint())
		if err := requireEvidence(loaded.GetCheckpoint(), finding, key); err != nil {
			return err
		}
		state, err := r.ReadValue(ctx, id, loaded.GetState())
		if err != nil {
			return err
		}
		files, err := filesToAudit(ctx, c, r, id, loaded.GetCheckpoint(), dirs)
		if err != nil {
			return err
		}
		err = runAudit(ctx, cmdline.CommandIn(args), files.workingDirectory(), state, key, finding)
		if err == nil {
			err = files.requireUnchanged(ctx, true)
		}
		if err != nil {
			return fmt.Errorf("%w; that is no finding, so checkpoint %s is as it was", err, request.GetCheckpoint())
		}
		if err := recordFinding(ctx, c, r, request); err != nil {
			return err
		}
		if !finding.GetPassed() {
			return cmdline.Exit(cmdline.ExitRejected, fmt.Errorf("checkpoint %s of workflow %q is rejected", request.GetCheckpoint(), id))
		}
		return nil
	})
	return cmd
}

// requireEvidence checks that the flags and the command's output will give all the evidence that
// the plan requires. Otherwise a long command would run, only to have its finding refused.
func requireEvidence(checkpoint *stepkeepv1.Checkpoint, finding *stepkeepv1.Finding, outputKey string) error {
	for _, missing := range checkpoint.GetMissingEvidence() {
		if missing != outputKey && finding.GetEvidence()[missing] == "" {
			return fmt.Errorf("the plan requires the evidence %q of checkpoint %s; "+
				"add --evidence-key %s if that is the command's output, or else --evidence %s",
				missing, numberOf(checkpoint), shell.Quote(missing), shell.Quote(missing+"=..."))
		}
	}
	return nil
}

// runAudit runs the user's command and fills in finding, with the output as the evidence key.
// If dir is "", the command runs in the current directory.
func runAudit(ctx context.Context, words []string, dir string, state []byte, key string, finding *stepkeepv1.Finding) error {
	var out tailBuffer
	result, err := supervisor.Run(ctx, supervisor.Command{Words: words, Dir: dir, Stdin: bytes.NewReader(state), Stdout: &out})
	if err != nil {
		return err
	}
	code := result.Status
	switch {
	case result.Failure != "":
		return fmt.Errorf("the command cannot start: %s", result.Failure)
	case result.Signaled:
		return fmt.Errorf("the command was ended (status %d)", code)
	case code == 126 || code == 127: // A shell or env uses these for a program that it could not start.
		return fmt.Errorf("the command could not start a program (exit status %d: %s)", code, display.Abbreviate(out.text(), limit.Note))
	}
	finding.Passed = code == 0
	finding.Evidence[key] = out.text()
	finding.Reason = fmt.Sprintf("%s exited with status %d", display.Abbreviate(shell.Join(words), limit.Note), code)
	return nil
}

// A tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	end []byte
	cut bool
}

func (t *tailBuffer) Write(p []byte) (int, error) {
	t.end = append(t.end, p...)
	if len(t.end) > auditOutput {
		t.end = t.end[len(t.end)-auditOutput:]
		t.cut = true
	}
	return len(p), nil
}

// text never returns a blank string, since blank evidence counts as missing.
func (t *tailBuffer) text() string {
	text := strings.TrimSpace(strings.ToValidUTF8(string(t.end), "?"))
	if t.cut {
		return "…" + text
	}
	return cmp.Or(text, "(no output)")
}
