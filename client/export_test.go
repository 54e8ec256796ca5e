package client

import "time"

// RestoreTimeout sets how long a step waits for the code to reach a checkpoint that has to be restored.
func RestoreTimeout(d time.Duration) DialOption {
	return func(s *dialSettings) { s.restoreTimeout = d }
}
