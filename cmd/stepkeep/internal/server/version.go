package server

import (
	"cmp"
	"errors"
	"runtime"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
)

// These are the formats of a new data directory and a new schema. Tests check them against the stores.
const (
	storeFormat    = 2
	postgresFormat = 2
)

// Version returns the command "stepkeep version".
func Version(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show this binary's version, and the store formats that it writes",
		Example: `  stepkeep version --json`,
		Args:    cmdline.ArgsOfUse,
		RunE: func(*cobra.Command, []string) error {
			build, ok := debug.ReadBuildInfo()
			if !ok {
				return errors.New("this binary does not record how it was built; build it with: make build")
			}
			return printVersion(c, build)
		},
	}
}

func printVersion(c *cli.Env, build *debug.BuildInfo) error {
	settings := map[string]string{}
	for _, s := range build.Settings {
		settings[s.Key] = s.Value
	}
	version := cmp.Or(build.Main.Version, "(devel)")
	commit := settings["vcs.revision"]
	platform := runtime.GOOS + "/" + runtime.GOARCH
	return c.Print(nil, func(t *display.Table) {
		t.Field("Version", version)
		t.Field("Commit", cmp.Or(commit, "unknown"))
		t.Field("Store format", strconv.Itoa(storeFormat))
		t.Field("PostgreSQL format", strconv.Itoa(postgresFormat))
		t.Field("Go", build.GoVersion)
		t.Field("Platform", platform)
	},
		display.Member{Name: "version", Value: version},
		display.Member{Name: "commit", Value: commit},
		display.Member{Name: "store_format", Value: storeFormat},
		display.Member{Name: "postgres_format", Value: postgresFormat},
		display.Member{Name: "go", Value: build.GoVersion},
		display.Member{Name: "platform", Value: platform})
}
