package llm

import (
	"bytes"
	"cmp"
	"io"
	"sync"
)

// A feed is the body of a response: a pipe whose writer never waits.
type feed struct {
	mu      sync.Mutex
	changed sync.Cond
	unread  bytes.Buffer
	// err follows the bytes. It is set once the step has ended.
	err error
}

func newFeed() *feed {
	f := &feed{}
	f.changed.L = &f.mu
	return f
}

// ended returns a feed that has body and then err, or io.EOF for nil.
func ended(body []byte, err error) *feed {
	f := newFeed()
	f.write(body)
	f.end(err)
	return f
}

func (f *feed) write(b []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unread.Write(b)
	f.changed.Broadcast()
}

func (f *feed) end(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = cmp.Or(err, io.EOF)
	f.changed.Broadcast()
}

func (f *feed) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.unread.Len() == 0 {
		if f.err != nil {
			return 0, f.err
		}
		f.changed.Wait()
	}
	return f.unread.Read(p)
}

// Close waits for the step, so that the caller goes on only from what is recorded.
func (f *feed) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.err == nil {
		f.changed.Wait()
	}
	return nil
}
