package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/stepkeep/stepkeep/client"
)

// The first execution is stopped in its third turn. The second begins there.
func ExampleLoop() {
	c, stop := connect()
	defer stop()

	firstRun, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	crawl := func(ctx context.Context) (int, error) {
		return client.Loop(ctx, "pages", 0, func(_ context.Context, done int) (int, bool, error) {
			fmt.Println("page", done+1)
			if done == 2 {
				shutDown()
			}
			return done + 1, done == 3, nil
		})
	}

	_, err := client.Execute(firstRun, c, "crawl-1", crawl)
	fmt.Println(err)
	fmt.Println(client.Execute(context.Background(), c, "crawl-1", crawl))
	// Output:
	// page 1
	// page 2
	// page 3
	// step "pages/3" was interrupted: context canceled
	// page 3
	// page 4
	// 4 <nil>
}

// The first try spoils a file. The second finds the file as it was, and a note.
func ExampleRewind() {
	c, stop := connect()
	defer stop()
	dir, err := os.MkdirTemp("", "workspace")
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = os.RemoveAll(dir) }()
	config := filepath.Join(dir, "config")

	fmt.Println(client.Execute(context.Background(), c, "tune-1", func(ctx context.Context) (string, error) {
		if err := client.Do(ctx, "set up", func(context.Context) error { return os.WriteFile(config, []byte("workers=4"), 0o600) }); err != nil {
			return "", err
		}
		mark, err := client.Checkpoint(ctx, "clean", nil, client.Workspace(dir))
		if err != nil {
			return "", err
		}
		if len(mark.Notes) == 0 {
			if err := client.Do(ctx, "edit", func(context.Context) error { return os.WriteFile(config, []byte("workers=0"), 0o600) }); err != nil {
				return "", err
			}
			return "", client.Rewind(ctx, mark.ID(), "it hangs with no workers")
		}
		fmt.Println(mark.Notes)
		return client.Run(ctx, "read", func(context.Context) (string, error) {
			text, err := os.ReadFile(config)
			return string(text), err
		})
	}))
	// Output:
	// [it hangs with no workers]
	// workers=4 <nil>
}

// The agent claims three rows. The audit counts them, and finds two.
func ExampleAudit() {
	c, stop := connect()
	defer stop()

	table := []string{"ann", "bob"}
	count := client.Audit(func(_ context.Context, claimed int) (client.Finding, error) {
		rows := fmt.Sprint(len(table))
		return client.Finding{Passed: len(table) == claimed, Reason: "the table has " + rows + " rows", Evidence: map[string]string{"rows": rows}}, nil
	})
	_, err := client.Execute(context.Background(), c, "import-1", func(ctx context.Context) (client.Mark, error) {
		err := client.DeclarePlan(ctx, "import the users", client.Planned{Name: "imported", Type: client.Completion, Evidence: []string{"rows"}})
		if err != nil {
			return client.Mark{}, err
		}
		return client.Checkpoint(ctx, "imported", 3, count)
	})
	if rejection, ok := errors.AsType[*client.StepError](err); ok && errors.Is(err, client.ErrRejected) {
		fmt.Println(rejection.Message)
	}
	// Output: the table has 2 rows
}

// Each start of the agent does one piece of work, with no workflow function.
func ExampleLoadCheckpoint() {
	c, stop := connect()
	defer stop()

	type progress struct{ Files int }
	agent := func(ctx context.Context) error {
		loaded, err := client.LoadCheckpoint[progress](ctx, c, "job-1")
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		fmt.Printf("%d done, the last was %q\n", loaded.State.Files, loaded.LastCompletedStep)
		next := progress{loaded.State.Files + 1}
		_, err = c.SaveCheckpoint(ctx, "job-1", next, client.Save{LastCompletedStep: fmt.Sprint("extract-", next.Files), IfNewest: &loaded.Number})
		return err
	}
	fmt.Println(errors.Join(agent(context.Background()), agent(context.Background())))
	// Output:
	// 0 done, the last was ""
	// 1 done, the last was "extract-1"
	// <nil>
}

// Memory outlives the workflows that write it.
func ExampleMemory() {
	c, stop := connect()
	defer stop()

	customers := c.Memory("customers")
	visit := func(ctx context.Context) (int, error) {
		var visits int
		version, err := customers.Get(ctx, "ann", &visits)
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return 0, err
		}
		_, err = customers.Put(ctx, "ann", visits+1, client.IfVersion(version))
		return visits + 1, err
	}
	for _, id := range []string{"chat-1", "chat-1", "chat-2"} {
		fmt.Println(client.Execute(context.Background(), c, id, visit))
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 2 <nil>
}
