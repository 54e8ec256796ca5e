package batch_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stepkeep/stepkeep/internal/batch"
)

type message = *wrapperspb.BytesValue

func sized(n int) message { return wrapperspb.Bytes(make([]byte, n)) }

// A stream notes the sizes of the messages in each send, which lasts until it is
// given its result.
type stream struct {
	results chan error
	sends   [][]int
}

// inBubble runs a test that fails if it leaves a goroutine behind.
func inBubble(t *testing.T, test func(*batch.Queue[message], *stream), want ...[]int) {
	synctest.Test(t, func(t *testing.T) {
		s := &stream{results: make(chan error)}
		q := batch.NewQueue(func(messages []message) error {
			var sizes []int
			for _, m := range messages {
				sizes = append(sizes, len(m.GetValue()))
			}
			s.sends = append(s.sends, sizes)
			return <-s.results
		})
		test(q, s)
		close(s.results)
		q.Close()
		if !slices.EqualFunc(s.sends, want, slices.Equal) {
			t.Errorf("the sends are %v, want %v", s.sends, want)
		}
	})
}

func TestWhatGathersDuringASendIsTheNextBatchAndCloseSendsIt(t *testing.T) {
	inBubble(t, func(q *batch.Queue[message], _ *stream) {
		q.Add(sized(1))
		synctest.Wait()
		q.Add(sized(2))
		q.Add(sized(3))
	}, []int{1}, []int{2, 3})
}

func TestALargeMessageWaitsForRoomAndGoesAlone(t *testing.T) {
	const large = 1 << 20
	inBubble(t, func(q *batch.Queue[message], s *stream) {
		q.Add(sized(1))
		synctest.Wait()
		q.Add(sized(2))
		go func() {
			q.Add(sized(large))
			q.Add(sized(3))
		}()
		for range 3 {
			synctest.Wait()
			s.results <- nil
		}
		synctest.Wait()
	}, []int{1}, []int{2}, []int{large}, []int{3})
}

func TestPokesSendOneEmptyBatch(t *testing.T) {
	inBubble(t, func(q *batch.Queue[message], _ *stream) {
		q.Add(sized(1))
		synctest.Wait()
		q.Poke()
		q.Poke()
	}, []int{1}, nil)
}

func TestAFailedSendFreesThoseWhoWaitAndDropsTheRest(t *testing.T) {
	inBubble(t, func(q *batch.Queue[message], s *stream) {
		q.Add(sized(1))
		synctest.Wait()
		var adding sync.WaitGroup
		for range 3 {
			adding.Go(func() { q.Add(sized(1 << 20)) })
		}
		synctest.Wait()
		s.results <- errors.New("broken")
		adding.Wait()
		q.Add(sized(2))
	}, []int{1})
}
