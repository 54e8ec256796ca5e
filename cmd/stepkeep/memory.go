package main

import (
	"github.com/spf13/cobra"
)

func (c *cli) memoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "memory",
		Short: "Read, write and govern the versioned JSON that outlives workflows",
		Example: `  stepkeep memory put users ada '{"plan": "pro"}'
  stepkeep memory get users ada`,
	}
	cmd.AddCommand(c.memoryGetCommand(), c.memoryListCommand(), c.memoryPutCommand(), c.memoryDeleteCommand(),
		c.memoryHistoryCommand(), c.memoryRevertCommand(), c.memoryWatchCommand(), c.memoryGovernCommand())
	return cmd
}
