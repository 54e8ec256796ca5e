package main

import "time"

// progressEvery is how often a long job says how far it is. A short one says nothing.
const progressEvery = 2 * time.Second

// progress returns a function to call with each advance of a job.
func (c *cli) progress(what string) func(done, total uint64) {
	last := time.Now()
	return func(done, total uint64) {
		if time.Since(last) < progressEvery {
			return
		}
		last = time.Now()
		if total == 0 {
			c.warn("%s: %d so far", what, done)
		} else {
			c.warn("%s: %d of %d", what, done, total)
		}
	}
}
