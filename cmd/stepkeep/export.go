package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/records"
)

func (c *cli) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export ID",
		Short: "Write a workflow, with its hash chain and values, as JSON Lines",
		Long: `Write a workflow, with its hash chain and values, as JSON Lines. To move one that
has not ended, pause it first, and cancel it here once it is imported there: both
copies have the same idempotency keys, and neither knows of the other.`,
		Example:           `  stepkeep export order-7 > order-7.jsonl`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			stream, err := r.operator.ExportWorkflow(ctx, &stepkeepv1.ExportWorkflowRequest{WorkflowId: args[0]})
			if err != nil {
				return err
			}
			out := &recordWriter{Writer: bufio.NewWriter(c.stdout), events: c.progress("events exported")}
			err = receive(stream, func(m *stepkeepv1.ExportWorkflowResponse) error { return out.write(m.GetRecords()) })
			return cmp.Or(err, out.Flush())
		}),
	}
}

// A recordWriter writes the lines of an export or a backup, and reports how far it is.
type recordWriter struct {
	*bufio.Writer
	// Either may be nil.
	events, logs func(done, total uint64)

	sequence, done, total uint64
	damaged               []*stepkeepv1.LogDamaged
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
			w.done, w.sequence = w.done+1, kind.Begin.GetSequence()
		case *stepkeepv1.Record_Damaged:
			w.done, w.damaged = w.done+1, append(w.damaged, kind.Damaged)
		}
		if w.logs != nil {
			w.logs(w.done, w.total)
		} else if r.GetEvent() != nil {
			w.events(r.GetEvent().GetEvent().GetSequence(), w.sequence)
		}
	}
	return nil
}

func (c *cli) importCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Take in a workflow that export wrote",
		Long: `Take in a workflow that export wrote, from a file or, for -, standard input. It
keeps its ID, its hash chain and its idempotency keys. Nothing of it shows until
all of it has been verified, and importing it twice changes nothing. One that was
not paused, parked or ended may have gone on, so it is parked as after a restore.`,
		Example: `  stepkeep import order-7.jsonl`,
		Args:    argsOfUse,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			file, err := openInput(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			ctx, abandon := context.WithCancel(ctx)
			defer abandon()
			stream, err := r.operator.ImportWorkflow(ctx)
			if err != nil {
				return err
			}
			// At io.EOF either the file is done, or the sidecar has an answer.
			if err := c.sendRecords(records.Read(file), stream.Send); !errors.Is(err, io.EOF) {
				return fmt.Errorf("%s: %w", fileName(args[0]), err)
			}
			reply, err := stream.CloseAndRecv()
			if err != nil {
				return err
			}
			return c.printChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
}

func (c *cli) sendRecords(next func() (*stepkeepv1.Record, error), send func(*stepkeepv1.ImportWorkflowRequest) error) error {
	advance := c.progress("lines imported")
	request, size := &stepkeepv1.ImportWorkflowRequest{}, 0
	for lines := uint64(1); ; lines++ {
		record, err := next()
		if err == nil {
			if event := record.GetEvent(); event != nil {
				event.Event = nil // it is only for people
			}
			request.Records, size = append(request.Records, record), size+proto.Size(record)
		}
		if errors.Is(err, io.EOF) || size >= limit.BlobPart/4 {
			err = cmp.Or(send(request), err)
			request, size = &stepkeepv1.ImportWorkflowRequest{}, 0
		}
		if err != nil {
			return err
		}
		advance(lines, 0)
	}
}
