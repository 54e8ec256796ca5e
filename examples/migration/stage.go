package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

const (
	workflowID = "migration"
	totalRows  = 600
)

// stage runs one migration with a sidecar and a destination of its own.
func stage(ctx context.Context, manual bool) error {
	dir, err := os.MkdirTemp("", "migration")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	slog.SetLogLoggerLevel(slog.LevelWarn) // the sidecar's routine lines would break up the output
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer s.Close()
	c, err := client.Dial(s.Addr())
	if err != nil {
		return err
	}
	defer c.Close()
	d := newDestination()
	server := httptest.NewServer(d.handler())
	defer server.Close()

	fmt.Printf("A worker migrates %d rows in batches of %d, to a destination that removes no duplicates.\n\n", totalRows, batchSize)
	if err := c.Start(ctx, workflowName, workflowID, job{Rows: totalRows}); err != nil {
		return err
	}
	var written int
	g, running := errgroup.WithContext(ctx)
	working, drain := context.WithCancel(running)
	defer drain()
	g.Go(func() error { return work(working, c, server.URL) })
	g.Go(func() error { return approver{pb.NewOperatorServiceClient(c.Conn()), s.Addr(), manual}.follow(running) })
	g.Go(func() (err error) {
		defer drain()
		written, err = client.Await[int](running, c, workflowID)
		return err
	})
	if err := cmp.Or(g.Wait(), d.check(totalRows)); err != nil {
		return err
	}
	fmt.Printf("\nThe workflow reports %d rows, and the destination has each of them once.\n", written)
	return nil
}

// An approver stands in for a person, or tells a real one what to type.
type approver struct {
	operator pb.OperatorServiceClient
	addr     string
	manual   bool
}

// follow sees to each approval as it opens, until the workflow ends.
func (a approver) follow(ctx context.Context) error {
	watch, err := a.operator.WatchWorkflow(ctx, &pb.WatchWorkflowRequest{WorkflowId: workflowID, FromSequence: 1})
	if err != nil {
		return err
	}
	for {
		news, err := watch.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, event := range news.GetEvents() {
			if opened := event.GetChange().GetStepWaiting().GetApproval(); opened != nil {
				if err := a.decide(ctx, opened.GetApprovalId()); err != nil {
					return err
				}
			}
		}
	}
}

func (a approver) decide(ctx context.Context, id string) error {
	asked, err := a.operator.GetApproval(ctx, &pb.GetApprovalRequest{ApprovalId: id})
	if err != nil {
		return err
	}
	batch := path.Dir(asked.GetApproval().GetStepId())
	if a.manual {
		fmt.Printf("%s: needs approval of %s; in another terminal, you can run:\n", batch, asked.GetAction().GetJson())
		fmt.Printf("  stepkeep status %[1]s --addr %[3]s\n  stepkeep approve %[2]s --addr %[3]s\n  stepkeep deny %[2]s --addr %[3]s\n",
			workflowID, id, a.addr)
		return nil
	}
	fmt.Printf("%s: needs approval of %s; approving (with -manual, you decide)\n", batch, asked.GetAction().GetJson())
	_, err = a.operator.DecideApproval(ctx, &pb.DecideApprovalRequest{
		ApprovalId: id,
		Decision:   pb.Decision_DECISION_APPROVE,
		DecidedBy:  "the example",
	})
	return err
}
