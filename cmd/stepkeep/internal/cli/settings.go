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

// credentialFlags reach the SDK through their variables, so that it alone reads such files.
var credentialFlags = []string{"token-file", "tls-ca", "client-cert", "client-key"}

// exportCredentials sets the variables of the credentialFlags that were typed.
func exportCredentials(flags *pflag.FlagSet) (err error) {
	for _, name := range credentialFlags {
		if flag := flags.Lookup(name); flag.Changed {
			err = errors.Join(err, os.Setenv(flag.Annotations[cmdline.VariableAnnotation][0], flag.Value.String()))
		}
	}
	if flags.Changed("token-file") {
		err = errors.Join(err, os.Unsetenv("STEPKEEP_TOKEN"))
	}
	return err
}

// configure fills the settings that were not typed from their variables.
func (c *Env) configure(cmd *cobra.Command) error {
	var err error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		variable := flag.Annotations[cmdline.VariableAnnotation]
		if err != nil || variable == nil {
			return
		}
		if value := os.Getenv(variable[0]); value != "" && !flag.Changed {
			err = flag.Value.Set(value)
			if err != nil {
				err = fmt.Errorf("invalid value %q in $%s: %w", value, variable[0], err)
			}
		} else if flag.Changed && flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	if err == nil && c.Timeout < 0 {
		err = fmt.Errorf("the timeout %v is negative; use 0 for no limit", c.Timeout)
	}
	c.AddrTyped = cmd.Flags().Changed("addr")
	return err
}

// UserName is "" for a user with no name, as in a container. The sidecar then records its own default.
func UserName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}
