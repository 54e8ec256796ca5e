package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/sidecar"
)

// connect starts a sidecar for an example. A program that runs beside stepkeep
// serve needs only client.Dial("").
func connect() (c *client.Client, stop func()) {
	dir, err := os.MkdirTemp("", "stepkeep")
	if err != nil {
		log.Fatal(err)
	}
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: "127.0.0.1:0", MinFree: 1})
	if err != nil {
		log.Fatal(err)
	}
	c, err = client.Dial(s.Addr())
	if err != nil {
		log.Fatal(err)
	}
	return c, func() { _ = errors.Join(c.Close(), s.Close(), os.RemoveAll(dir)) }
}

// The first execution is stopped after its first step. The second replays that
// step and goes on.
func ExampleExecute() {
	c, stop := connect()
	defer stop()

	firstRun, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	research := func(ctx context.Context) (string, error) {
		plan, err := client.Run(ctx, "plan", func(context.Context) (string, error) {
			fmt.Println("planning")
			shutDown()
			return "three sources", nil
		})
		if err != nil {
			return "", err
		}
		return client.Run(ctx, "write", func(context.Context) (string, error) {
			fmt.Println("writing")
			return "a report from " + plan, nil
		})
	}

	_, err := client.Execute(firstRun, c, "research-42", research)
	fmt.Println(err)
	fmt.Println(client.Execute(context.Background(), c, "research-42", research))
	// Output:
	// planning
	// step "write" was interrupted: context canceled
	// writing
	// a report from three sources <nil>
}

// The charge goes through but its reply is lost, so the step asks the bank.
func ExampleReconcile() {
	c, stop := connect()
	defer stop()

	bank := map[string]string{} // receipts by idempotency key
	charge := func(ctx context.Context) (string, error) {
		bank[client.Step(ctx).IdempotencyKey] = "receipt 1"
		return "", errors.New("connection reset")
	}
	findCharge := func(ctx context.Context) (string, bool, error) {
		receipt, found := bank[client.Step(ctx).IdempotencyKey]
		return receipt, found, nil
	}

	fmt.Println(client.Execute(context.Background(), c, "order-7", func(ctx context.Context) (string, error) {
		return client.Run(ctx, "charge", charge, client.Input(1999), client.Reconcile(findCharge))
	}))
	// Output: receipt 1 <nil>
}

func ExampleRetry() {
	c, stop := connect()
	defer stop()

	fmt.Println(client.Execute(context.Background(), c, "ask-1", func(ctx context.Context) (string, error) {
		return client.Run(ctx, "llm", func(ctx context.Context) (string, error) {
			attempt := client.Step(ctx).Attempt
			if attempt < 3 {
				return "", client.RetryAfter(errors.New("too many requests"), 10*time.Millisecond)
			}
			return fmt.Sprint("answered on attempt ", attempt), nil
		}, client.Retry(client.RetryPolicy{MaxAttempts: 5}))
	}))
	// Output: answered on attempt 3 <nil>
}

func ExampleMap() {
	c, stop := connect()
	defer stop()

	fmt.Println(client.Execute(context.Background(), c, "review-1", func(ctx context.Context) (string, error) {
		lines, err := client.Map(ctx, "files", []string{"a.go", "b.go", "c.go"}, 2, func(ctx context.Context, file string) (string, error) {
			return client.Run(ctx, "review", func(ctx context.Context) (string, error) {
				return file + " in step " + client.Step(ctx).ID, nil
			})
		})
		return strings.Join(lines, "\n"), err
	}))
	// Output:
	// a.go in step files/0/review
	// b.go in step files/1/review
	// c.go in step files/2/review <nil>
}

func ExampleRegisterError() {
	c, stop := connect()
	defer stop()

	errSoldOut := client.RegisterError("sold_out", errors.New("sold out"))
	for range 2 { // the second time, the error comes from the journal
		_, err := client.Execute(context.Background(), c, "order-8", func(ctx context.Context) (any, error) {
			return nil, client.Do(ctx, "reserve", func(context.Context) error { return fmt.Errorf("seat 12A: %w", errSoldOut) })
		})
		fmt.Println(errors.Is(err, errSoldOut), err)
	}
	// Output:
	// true workflow "order-8" failed: step "reserve" failed: seat 12A: sold out
	// true workflow "order-8" failed: step "reserve" failed: seat 12A: sold out
}

// A worker runs the workflow, which waits for a signal or a day, whichever comes first.
func ExampleWorker() {
	c, stop := connect()
	defer stop()

	worker := client.NewWorker(c)
	client.Register(worker, "invite", func(ctx context.Context, guest string) (string, error) {
		_, reply, err := client.Race(ctx, "reply",
			func(ctx context.Context) (string, error) { return client.Receive[string](ctx, "rsvp", 0) },
			func(ctx context.Context) (string, error) {
				return "nothing", client.Sleep(ctx, "deadline", 24*time.Hour)
			})
		return guest + " says " + reply, err
	})
	ctx, drain := context.WithCancel(context.Background()) // in a program, from signal.NotifyContext
	served := make(chan error)
	go func() { served <- worker.Serve(ctx) }()

	fmt.Println(c.Start(ctx, "invite", "invite-ann", "Ann"), c.Signal(ctx, "invite-ann", "rsvp", "yes"))
	fmt.Println(client.Await[string](ctx, c, "invite-ann"))
	drain()
	fmt.Println(<-served)
	// Output:
	// <nil> <nil>
	// Ann says yes <nil>
	// <nil>
}

// Nobody runs stepkeep approve in time, so the refund is never made.
func ExampleRequireApproval() {
	c, stop := connect()
	defer stop()

	refund := map[string]any{"order": 7, "usd": 900}
	_, err := client.Execute(context.Background(), c, "refund-7", func(ctx context.Context) (any, error) {
		return nil, client.Do(ctx, "refund", func(context.Context) error {
			fmt.Println("refunding", refund)
			return nil
		}, client.AtMostOnce(), client.RequireApproval(refund, client.ExpiresIn(10*time.Millisecond)))
	})
	fmt.Println("expired:", errors.Is(err, client.ErrExpired))
	// Output: expired: true
}
