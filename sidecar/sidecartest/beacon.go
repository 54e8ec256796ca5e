package sidecartest

import "sync"

// A notifier tells any number of goroutines that something has happened.
type beacon struct {
	mu  sync.Mutex
	lit chan struct{}
}

// next returns a channel that the next call of notify closes. Take it before checking a
// condition, so that no change is missed between the check and the wait.
func (b *beacon) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lit == nil {
		b.lit = make(chan struct{})
	}
	return b.lit
}

func (b *beacon) flash() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lit != nil {
		close(b.lit)
		b.lit = nil
	}
}
