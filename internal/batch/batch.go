// Package batch gathers the messages of many goroutines into few stream sends.
package batch

import (
	"runtime"
	"sync"

	"google.golang.org/protobuf/proto"
)

// maxBytes is the size past which a batch takes no further message. A larger
// message goes alone, so a batch fits wherever its largest message would.
const maxBytes = 512 << 10

// patience is how many batches of one message it takes for a queue to conclude that it has one user.
const patience = 16

// A Queue sends what is added to it, in order. It sets no timer: a batch is
// whatever gathered while the one before was being sent.
type Queue[M proto.Message] struct {
	send func([]M) error
	done chan struct{}

	mu      sync.Mutex
	work    sync.Cond // The sending goroutine waits on it.
	room    sync.Cond // Callers of Add wait on it.
	pending []M
	bytes   int
	poked   bool
	closed  bool
}

// NewQueue starts a queue, which must be closed. After send has failed, messages
// are dropped: whoever reads the stream learns that it is broken.
func NewQueue[M proto.Message](send func([]M) error) *Queue[M] {
	q := &Queue[M]{send: send, done: make(chan struct{})}
	q.work.L, q.room.L = &q.mu, &q.mu
	go q.run()
	return q
}

// Add queues a message. It blocks while the batch is full.
func (q *Queue[M]) Add(m M) {
	size := proto.Size(m)
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.pending) > 0 && q.bytes+size > maxBytes && !q.closed {
		q.room.Wait()
	}
	if !q.closed {
		q.pending = append(q.pending, m)
		q.bytes += size
		q.work.Signal()
	}
}

// Poke makes the queue call send soon, with an empty batch if need be. It never blocks.
func (q *Queue[M]) Poke() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.poked = true
	q.work.Signal()
}

// Close returns once what was queued has been sent.
func (q *Queue[M]) Close() {
	q.shut()
	<-q.done
}

func (q *Queue[M]) shut() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.work.Signal()
	q.room.Broadcast()
}

func (q *Queue[M]) run() {
	defer close(q.done)
	defer q.shut()
	yields := 0
	for {
		q.mu.Lock()
		for len(q.pending) == 0 && !q.poked && !q.closed {
			q.work.Wait()
		}
		if yields > 0 { // A recent batch had several messages, so let runnable goroutines add to this one.
			yields--
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
		batch, poked := q.pending, q.poked
		q.pending = nil
		q.bytes = 0
		q.poked = false
		q.room.Broadcast()
		q.mu.Unlock()
		if len(batch) == 0 && !poked { // The queue is closed and empty.
			return
		}
		if err := q.send(batch); err != nil {
			return
		}
		if len(batch) > 1 {
			yields = patience
		}
	}
}
