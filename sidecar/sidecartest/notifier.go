package sidecartest

import "sync"

// A notifier tells any number of goroutines that something has happened.
type notifier struct {
	mu      sync.Mutex
	changed chan struct{}
}

// next returns a channel that the next call of notify closes. Take it before checking a
// condition, so that no change is missed between the check and the wait.
func (b *notifier) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *notifier) notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}
