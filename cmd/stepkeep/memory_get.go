package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) memoryGetCommand() *cobra.Command {
	request := &stepkeepv1.GetMemoryRequest{}
	cmd := &cobra.Command{
		Use:   "get NAMESPACE KEY",
		Short: "Write a key's value",
		Long:  `Write a key's value, or with --json its version too. The exit status is 3 if it has no value.`,
		Example: `  stepkeep memory get users ada
  stepkeep memory get users ada --version 2`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			request.Namespace, request.Key = args[0], args[1]
			reply, err := r.memory.GetMemory(ctx, request)
			switch m := reply.GetMemory(); {
			case isRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND):
				return exitError{exitAbsent, r.explain(err)}
			case err != nil:
				return err
			case m.GetDeleted():
				return exitError{exitAbsent, fmt.Errorf("version %d of key %q is its deletion; see: %s", m.GetVersion(), m.GetKey(), c.suggest("memory history", args...))}
			case c.json:
				return display.JSON(c.stdout, reply)
			default:
				return c.printValue(ctx, r, "", &stepkeepv1.Value{Kind: &stepkeepv1.Value_Json{Json: m.GetJson()}})
			}
		}),
	}
	numberFlag(cmd, "version", 1, "as it was at version `N`", func(n uint64) { request.Version = n })
	return cmd
}
