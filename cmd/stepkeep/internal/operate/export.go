package operate

import (
	"bufio"
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/records"
)

// Export returns the command "stepkeep export".
func Export(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "export ID",
		Short: "Write a workflow, with its hash chain and values, as JSON Lines",
		Long: `Write a workflow, with its hash chain and values, as JSON Lines. To move one that
has not ended, pause it first, and cancel it here once it is imported there: both
copies have the same idempotency keys, and neither knows of the other.`,
		Example:           `  stepkeep export order-7 > order-7.jsonl`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			stream, err := r.Operator.ExportWorkflow(ctx, &stepkeepv1.ExportWorkflowRequest{WorkflowId: args[0]})
			if err != nil {
				return err
			}
			out := &recordWriter{Writer: bufio.NewWriter(c.Stdout), events: c.Progress("events exported")}
			err = remote.Receive(stream, func(m *stepkeepv1.ExportWorkflowResponse) error { return out.write(m.GetRecords()) })
			flushErr := out.Flush()
			return cmp.Or(err, flushErr)
		}),
	}
}

// A recordWriter writes the lines of an export or a backup, and reports its progress.
type recordWriter struct {
	*bufio.Writer
	// An export sets events, which counts the events of its one log. A backup sets logs.
	events, logs func(done, total uint64)

	// sequence is the number of events in the log that is being written.
	sequence uint64
	// done and total count logs. The damaged ones are among those done.
	done, total uint64
	damaged     []*stepkeepv1.LogDamaged
}

func (w *recordWriter) write(all []*stepkeepv1.Record) error {
	for _, r := range all {
		if err := records.Write(w, r); err != nil {
			return err
		}
		switch kind := r.GetKind().(type) {
		case *stepkeepv1.Record_Manifest:
			w.total = kind.Manifest.GetLogs()
		case *stepkeepv1.Record_Begin:
			w.done++
			w.sequence = kind.Begin.GetSequence()
		case *stepkeepv1.Record_Damaged:
			w.done++
			w.damaged = append(w.damaged, kind.Damaged)
		}
		if w.logs != nil {
			w.logs(w.done, w.total)
		} else if r.GetEvent() != nil {
			w.events(r.GetEvent().GetEvent().GetSequence(), w.sequence)
		}
	}
	return nil
}
