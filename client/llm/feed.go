package llm

import (
	"cmp"
	"io"
	"sync"
)

// A feed is the body of a response. It is a pipe whose writer never waits. Each read gets at most
// one event, so that the feed knows how far even a buffered reader has come.
type feed struct {
	mu      sync.Mutex
	changed sync.Cond
	unread  [][]byte
	// given counts the bytes that have been read.
	given int
	// err is what the reader gets after the last byte. It is set once the step has ended.
	err error
	// atEnd, if it is set, is called before the reader gets err.
	atEnd func()
}

func newFeed() *feed {
	f := &feed{}
	f.changed.L = &f.mu
	return f
}

// endedFeed returns a feed that gives body and then err, or io.EOF if err is nil.
func endedFeed(body []byte, err error) *feed {
	f := newFeed()
	f.write(body)
	f.end(err)
	return f
}

func (f *feed) write(b []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(b) > 0 {
		f.unread = append(f.unread, b)
	}
	f.changed.Broadcast()
}

// cut drops the unread events, and returns how many bytes were read.
func (f *feed) cut() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unread = nil
	return f.given
}

func (f *feed) end(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = cmp.Or(err, io.EOF)
	f.changed.Broadcast()
}

func (f *feed) Read(p []byte) (int, error) {
	n, err := f.next(p)
	if err != nil && f.atEnd != nil {
		f.atEnd()
	}
	return n, err
}

func (f *feed) next(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.unread) == 0 {
		if f.err != nil {
			return 0, f.err
		}
		f.changed.Wait()
	}
	n := copy(p, f.unread[0])
	f.given += n
	f.unread[0] = f.unread[0][n:]
	if len(f.unread[0]) == 0 {
		f.unread = f.unread[1:]
	}
	return n, nil
}

// Close waits for the step to end, so that the caller goes on only from what is recorded.
func (f *feed) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.err == nil {
		f.changed.Wait()
	}
	return nil
}
