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

func Import(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Take in a workflow that export wrote",
		Long: `Take in a workflow that export wrote, from a file or, for -, standard input. It
keeps its ID, its hash chain and its idempotency keys. Nothing of it shows until
all of it has been verified, and importing it twice changes nothing. One that was
not paused, parked or ended may have gone on, so it is parked as after a restore.`,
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
			// At io.EOF either the file is done, or the sidecar has an answer.
			if err := sendRecords(c, records.Read(file), stream.Send); !errors.Is(err, io.EOF) {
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

func sendRecords(c *cli.Env, next func() (*stepkeepv1.Record, error), send func(*stepkeepv1.ImportWorkflowRequest) error) error {
	advance := c.Progress("lines imported")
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
