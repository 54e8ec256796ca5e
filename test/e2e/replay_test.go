package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

type soldOutError struct{ Voucher int }

func (e *soldOutError) Error() string { return "the flight is sold out" }

// tripAgent pays by what an errgroup and a timeout show it. Its first argument is the point at
// which it kills itself. With "quick" as the second, the steps that were slow succeed at once.
var tripAgent = defineAgent("trip", func(ctx context.Context, args []string) (any, error) {
	killAt, _ := strconv.Atoi(args[0])
	var points atomic.Int32
	point := func() {
		if int(points.Add(1)) == killAt {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	slowAtFirst := func(ctx context.Context) error {
		point()
		if args[1] != "quick" {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	pay := func(step string) error {
		point()
		defer point()
		_, err := client.Run(ctx, step, func(ctx context.Context) (string, error) {
			point()
			defer point()
			return act(ctx)
		}, guard("reconciled")...)
		return err
	}

	var hotelErr error
	g, booking := errgroup.WithContext(ctx)
	g.Go(func() error {
		hotelErr = client.Do(booking, "book", slowAtFirst, client.Input("hotel"))
		return hotelErr
	})
	g.Go(func() error {
		return client.Do(booking, "book", func(context.Context) error {
			point()
			return &soldOutError{Voucher: 40}
		}, client.Input("flight"))
	})
	soldOut, ok := errors.AsType[*soldOutError](g.Wait())
	if !ok {
		return nil, errors.New("the first error is not the flight's")
	}
	paid := []string{fmt.Sprint("voucher-", soldOut.Voucher), "hotel-deposit", "list-price"}
	if hotelErr != nil {
		paid[1] = "hotel-refund"
	}
	err := errors.Join(pay(paid[0]), pay(paid[1]))

	quoting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if client.Do(quoting, "quote", slowAtFirst) == nil {
		paid[2] = "quoted-price"
	}
	return strings.Join(paid, " "), errors.Join(err, pay(paid[2]))
})

func TestAPaymentWithAnErrgroupAndATimeoutSurvivesAKillAtAnyPoint(t *testing.T) {
	t.Parallel()
	const points = 15
	for killAt := 1; killAt <= points; killAt++ {
		t.Run(fmt.Sprint("point ", killAt), func(t *testing.T) {
			w := newWorld(t)
			first := w.start(tripAgent, strconv.Itoa(killAt), "slow")
			first.await("the kill", first.ended)
			wantEqual(t, "the output of the killed agent", first.output(), "")
			before := paidSteps(w)

			result := strings.Fields(strings.Trim(w.start(tripAgent, "0", "quick").exits(0), "\"\n"))
			wantEqual(t, "what was paid", paidSteps(w), result)
			// Once a payment has followed a cut-off, the replay must see that too.
			if len(before) > 0 && !slices.Contains(result, "hotel-refund") || len(before) == 3 && result[2] != "list-price" {
				t.Errorf("the first run paid %q, and the replay gave %q", before, result)
			}
		})
	}
}

func paidSteps(w world) (steps []string) {
	for _, e := range w.destination.all() {
		steps = append(steps, e.ID)
	}
	return steps
}
