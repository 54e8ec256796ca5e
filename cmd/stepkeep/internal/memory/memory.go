package memory

import (
	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
)

// Command returns the command "stepkeep memory".
func Command(c *cli.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "memory",
		Short: "Read, write and govern the versioned JSON that outlives workflows",
		Example: `  stepkeep memory put users ada '{"plan": "pro"}'
  stepkeep memory get users ada`,
	}
	cmd.AddCommand(getCommand(c), listCommand(c), putCommand(c), deleteCommand(c),
		historyCommand(c), revertCommand(c), watchCommand(c), governCommand(c))
	return cmd
}
