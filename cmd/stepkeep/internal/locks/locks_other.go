//go:build !unix

package locks

// TryLock always succeeds.
func (Lock) TryLock() bool { return true }

// Share does nothing.
func (Lock) Share() {}

// Unlock does nothing.
func (Lock) Unlock() {}

// Held is always false.
func (Lock) Held() bool { return false }
