package sidecartest

import "sync"

// A beacon tells any number of goroutines that something has happened.
type beacon struct {
	mu  sync.Mutex
	lit chan struct{}
}

// next returns a channel that the next flash closes. Take it before looking, so
// that nothing falls between the look and the wait.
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
