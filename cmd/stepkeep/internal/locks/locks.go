// Package locks has named locks among the processes of one user on one machine. The
// kernel drops a lock when its process ends, however that happens. On Windows no lock
// is ever held. The package imports nothing of Stepkeep's.
package locks

import "strings"

// A Lock is known by its name.
type Lock string

// Named returns the lock whose name has these parts.
func Named(parts ...string) Lock { return Lock(strings.Join(parts, "\x00")) }
