package cli

import (
	"time"
)

// progressEvery is how often a long job says how far it is. A short one says nothing.
const progressEvery = 2 * time.Second

// Progress returns a function that a job calls each time it advances. A total of 0 is unknown.
func (c *Env) Progress(what string) func(done, total uint64) {
	last := time.Now()
	return func(done, total uint64) {
		if time.Since(last) < progressEvery {
			return
		}
		last = time.Now()
		if total == 0 {
			c.Warn("%s: %d so far", what, done)
		} else {
			c.Warn("%s: %d of %d", what, done, total)
		}
	}
}
