package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/records"
)

// Import returns the command "stepkeep import".
func Import(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Take in a workflow that export wrote",
		Long: `Take in a workflow that export wrote, from a file or, for -, standard input. It
keeps its ID, its hash chain and its idempotency keys. Nothing of it shows until
all of it has been verified, and importing it twice changes nothing. Unless it had
completed or been canceled it may have gone on, so it is parked as after a restore.`,
		Example: `  stepkeep import order-7.jsonl`,
		Args:    cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			file, err := input.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			ctx, abandon := context.WithCancel(ctx)
			defer abandon()
			stream, err := r.Operator.ImportWorkflow(ctx)
			if err != nil {
				return err
			}
			// io.EOF means that the file has ended, or that the sidecar has answered early.
			err = sendRecords(c, records.Read(file), stream.Send)
			if !errors.Is(err, io.EOF) {
				return fmt.Errorf("%s: %w", input.Name(args[0]), err)
			}
			reply, err := stream.CloseAndRecv()
			if err != nil {
				return err
			}
			return c.PrintChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
}

// sendRecords sends records in batches until next or send fails, and returns that error.
func sendRecords(c *cli.Env, next func() (*stepkeepv1.Record, error), send func(*stepkeepv1.ImportWorkflowRequest) error) error {
	advance := c.Progress("lines imported")
	batch := &stepkeepv1.ImportWorkflowRequest{}
	size := 0
	for lines := uint64(1); ; lines++ {
		record, err := next()
		if errors.Is(err, io.EOF) {
			sendErr := send(batch)
			return cmp.Or(sendErr, err)
		}
		if err != nil {
			return err
		}
		if event := record.GetEvent(); event != nil {
			event.Event = nil // The decoded copy of an event is only there for people to read.
		}
		batch.Records = append(batch.Records, record)
		size += proto.Size(record)
		if size >= limit.BlobPart/4 {
			if err := send(batch); err != nil {
				return err
			}
			batch = &stepkeepv1.ImportWorkflowRequest{}
			size = 0
		}
		advance(lines, 0)
	}
}
