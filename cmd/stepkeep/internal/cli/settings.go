package cli

import (
	"errors"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
)

// credentialFlags are passed to the SDK through their environment variables, so that only the SDK reads these files.
var credentialFlags = []string{"token-file", "tls-ca", "client-cert", "client-key"}

// exportCredentials sets the variables of the credentialFlags that were typed.
func exportCredentials(flags *pflag.FlagSet) error {
	var errs []error
	for _, name := range credentialFlags {
		if flag := flags.Lookup(name); flag.Changed {
			errs = append(errs, os.Setenv(cmdline.Variable(flag), flag.Value.String()))
		}
	}
	if flags.Changed("token-file") {
		errs = append(errs, os.Unsetenv("STEPKEEP_TOKEN"))
	}
	return errors.Join(errs...)
}

// configure completes and checks the settings, once the command line has been parsed.
func (c *Env) configure(cmd *cobra.Command) error {
	c.AddrTyped = cmd.Flags().Changed("addr")
	if err := cmdline.ReadVariables(cmd.Flags()); err != nil {
		return err
	}
	if c.Timeout < 0 {
		return fmt.Errorf("the timeout %v is negative; use 0 for no limit", c.Timeout)
	}
	return nil
}

// UserName returns the name of the user who runs the command. It returns "" for a user with no
// name, as in a container, and the sidecar then records its own default.
func UserName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}
