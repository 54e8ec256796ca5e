package pgstore

import "sync"

const (
	// lanes is how many batches of one kind are under way at once. With two, one can
	// run while the other waits for its fsync.
	lanes = 2
	// maxBatch bounds the jobs of a batch.
	maxBatch = 256
)

// A batcher does group commit: the jobs that arrive while every lane is busy share one statement.
// A job that finds a lane free runs at once, on its caller's goroutine.
type batcher[J any] struct {
	run func([]J)
	// fits, if set, says whether a job may join a batch that is not empty.
	fits func(batch []J, next J) bool

	mu      sync.Mutex
	busy    int
	waiting []J
	done    []chan struct{} // one for each waiting job
}

// do returns once the job has been run.
func (b *batcher[J]) do(job J) {
	b.mu.Lock()
	if b.busy == lanes {
		done := make(chan struct{})
		b.waiting = append(b.waiting, job)
		b.done = append(b.done, done)
		b.mu.Unlock()
		<-done
		return
	}
	b.busy++
	b.mu.Unlock()
	b.run([]J{job})
	batch, done := b.next()
	if batch != nil {
		go b.drain(batch, done)
	}
}

// drain runs batches on one lane until no job waits.
func (b *batcher[J]) drain(batch []J, done []chan struct{}) {
	for batch != nil {
		b.run(batch)
		for _, c := range done {
			close(c)
		}
		batch, done = b.next()
	}
}

// next takes a batch of the waiting jobs. If none waits, it frees the caller's lane.
func (b *batcher[J]) next() (batch []J, done []chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		b.busy--
		b.waiting, b.done = nil, nil
		return nil, nil
	}
	n := 1
	for n < min(len(b.waiting), maxBatch) && (b.fits == nil || b.fits(b.waiting[:n], b.waiting[n])) {
		n++
	}
	batch, done = b.waiting[:n:n], b.done[:n:n]
	b.waiting, b.done = b.waiting[n:], b.done[n:]
	return batch, done
}
