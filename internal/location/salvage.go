package location

import (
	"strings"

	"github.com/stepkeep/stepkeep/internal/shell"
)

// SalvageCommand returns the command that salvages a data directory or a URL. It shows no password.
func SalvageCommand(where string) string {
	if IsURL(where) {
		return "stepkeep salvage --store " + shell.Quote(Show(where))
	}
	return "stepkeep salvage --data " + shell.Quote(where)
}

const goneBack = "it has gone back in time"

// LostSeal returns the seal of a data directory or a URL that has been found to lack writes.
func LostSeal(where string) string {
	how := "as an older copy has been put in its place"
	if IsURL(where) {
		how = "as after a failover to a standby that lagged, a recovery or the loading of a dump"
	}
	return goneBack + ", " + how + ", so steps that have run would run again; " +
		"to keep what is left and take the rest as uncertain: " + SalvageCommand(where)
}

// IsLostSeal reports whether a seal is a [LostSeal].
func IsLostSeal(seal string) bool { return strings.HasPrefix(seal, goneBack) }
