package server

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// dataDefault ends the help of each --data.
const dataDefault = " (default the project's .stepkeep, here or above)"

// chooseStore checks --data and --store, and clears dir if there is a store. $STEPKEEP_DATA does
// not conflict with a store, because the container image and the unit file always set it.
func chooseStore(cmd *cobra.Command, dir, url *string) error {
	switch {
	case *url == "" && location.IsURL(*dir):
		return errors.New("--data takes a directory; for PostgreSQL use --store or $STEPKEEP_STORE")
	case *url == "":
		return nil
	case !location.IsURL(*url):
		return errors.New("--store and $STEPKEEP_STORE take a URL, as in postgres://USER@HOST:PORT/DATABASE; for a directory use --data")
	case cmd.Flags().Changed("data"):
		return errors.New("--data cannot go with --store or $STEPKEEP_STORE: the journal is in one place or the other. " +
			"To move it, see: stepkeep migrate --help")
	case cmd.Flags().Changed("min-free"):
		return errors.New("--min-free cannot go with --store or $STEPKEEP_STORE: PostgreSQL does not tell how much space it has")
	}
	if _, err := location.URL(*url); err != nil {
		return fmt.Errorf("the URL in --store or $STEPKEEP_STORE cannot be used: %w", err)
	}
	*dir = ""
	return nil
}

// findStore returns the URL or the directory that was named, or else the directory that serve would use.
func findStore(dir, url string) (string, error) {
	if where := cmp.Or(url, dir); where != "" {
		return where, nil
	}
	return datadir.Find()
}

// serveLine returns the command that serves a directory or a URL, with any password removed.
func serveLine(where string) string {
	if location.IsURL(where) {
		return "stepkeep serve --store " + shell.Quote(location.Show(where))
	}
	return "stepkeep serve --data " + shell.Quote(where)
}

// newWorkflowsPark ends the report of a restore or a salvage.
const newWorkflowsPark = "  each new workflow is parked too, as it may be one that was lost, until: stepkeep caught-up"
