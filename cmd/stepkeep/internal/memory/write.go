package memory

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func putCommand(c *cli.Env) *cobra.Command {
	var value input.Document
	cmd := writeCommand(c, &cobra.Command{
		Use:        "put NAMESPACE KEY [JSON]",
		SuggestFor: []string{"set", "write"},
		Short:      "Give a key a value",
		Long:       `Give a key a value, of at most 1 MiB. In a governed namespace it takes effect only once it is approved.`,
		Example: `  stepkeep memory put users ada '{"plan": "pro"}'
  stepkeep memory put users ada --file ada.json --if-version 3`,
	}, func(write *stepkeepv1.MemoryWrite, rest []string) error {
		data, err := value.Read(rest...)
		if err != nil {
			return err
		}
		if data == nil {
			return cmdline.Usage(errors.New("the value is missing: give JSON as the last argument, or --file FILE"))
		}
		write.Change = &stepkeepv1.MemoryWrite_Json{Json: string(data)}
		return limit.Size("the value", len(data), limit.MemoryValue)
	})
	value.FileFlag(cmd, "file", "the value is the JSON in `FILE`")
	return cmd
}

func deleteCommand(c *cli.Env) *cobra.Command {
	return writeCommand(c, &cobra.Command{
		Use:        "delete NAMESPACE KEY",
		SuggestFor: []string{"rm", "remove"},
		Short:      "Delete a key's value, and keep its history",
		Example:    `  stepkeep memory delete users ada`,
	}, func(write *stepkeepv1.MemoryWrite, _ []string) error {
		write.Change = &stepkeepv1.MemoryWrite_Delete{Delete: true}
		return nil
	})
}

func revertCommand(c *cli.Env) *cobra.Command {
	return writeCommand(c, &cobra.Command{
		Use:        "revert NAMESPACE KEY VERSION",
		SuggestFor: []string{"rollback", "undo"},
		Short:      "Give a key what it had at an earlier version, as a new version",
		Example:    `  stepkeep memory revert users ada 2`,
	}, func(write *stepkeepv1.MemoryWrite, rest []string) error {
		version, err := cmdline.ParseNumber[uint64](rest[0], 1)
		if err != nil {
			return cmdline.Usage(fmt.Errorf("VERSION is %q; %w", rest[0], err))
		}
		write.Change = &stepkeepv1.MemoryWrite_RevertTo{RevertTo: version}
		return nil
	})
}

// writeCommand completes cmd with the flag and the body that put, delete and revert share.
// The function change sets the kind of write, from the arguments that follow KEY.
func writeCommand(c *cli.Env, cmd *cobra.Command, change func(write *stepkeepv1.MemoryWrite, rest []string) error) *cobra.Command {
	write := &stepkeepv1.MemoryWrite{}
	cmd.Args = cmdline.ArgsOfUse
	cmd.ValidArgsFunction = c.CompleteArgs
	cmd.RunE = c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
		write.Namespace = args[0]
		write.Key = args[1]
		if err := change(write, args[2:]); err != nil {
			return err
		}
		reply, err := r.Memory.WriteMemory(ctx, &stepkeepv1.WriteMemoryRequest{Write: write, RequestId: rand.Text()})
		if err != nil {
			return err
		}
		return c.Print(reply, func(t *display.Table) {
			key := fmt.Sprintf("key %q in namespace %q", write.GetKey(), write.GetNamespace())
			switch approval := reply.GetApprovalId(); {
			case approval != "":
				t.Row(key + " is unchanged: the namespace is governed, so the write waits for approval " + approval)
				t.Row("  see its diff: " + c.Suggest("approvals", approval))
			case write.GetDelete() && reply.GetVersion() == 0:
				t.Row(key + " has never had a value")
			case write.GetDelete():
				t.Row(fmt.Sprintf("%s has no value as of version %d", key, reply.GetVersion()))
			default:
				t.Row(fmt.Sprintf("%s is at version %d", key, reply.GetVersion()))
			}
		})
	})
	cmdline.NumberFlag(cmd, "if-version", 0, "only if the key is at version `N`, or with 0 if it has no value",
		func(n uint64) { write.IfVersion = &n })
	return cmd
}
