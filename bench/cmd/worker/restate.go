package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/ingress"
	"github.com/restatedev/sdk-go/server"
)

// The first two match servers/restate.sh.
const (
	restateIngress = "http://127.0.0.1:18080"
	restateAdmin   = "http://127.0.0.1:19070"
	restateWorker  = "127.0.0.1:19080"
)

func restateWorkflow(ctx restate.WorkflowContext, s spec) (bool, error) {
	switch s.Shape {
	case inParallel:
		return true, fan(s, func(i int) (future, error) {
			running := restate.RunAsync(ctx, func(restate.RunContext) (string, error) { return step(s, i) })
			return func() (string, error) { return running.Result() }, nil
		})
	case inChildren:
		return true, fan(s, func(i int) (future, error) {
			id := fmt.Sprint(restate.Key(ctx), "-", i)
			running := restate.Workflow[string](ctx, "Child", id, "Run").RequestFuture(i)
			return func() (string, error) { return running.Response() }, nil
		})
	default:
		return true, body(s, func(i int) (string, error) {
			return restate.Run(ctx, func(restate.RunContext) (string, error) { return step(s, i) })
		})
	}
}

func restateChild(ctx restate.WorkflowContext, i int) (string, error) {
	return restate.Run(ctx, func(restate.RunContext) (string, error) { return childStep(i) })
}

var serveRestate = sync.OnceFunc(func() {
	workflow := restate.NewWorkflow("Bench").Handler("Run", restate.NewWorkflowHandler(restateWorkflow))
	childWorkflow := restate.NewWorkflow("Child").Handler("Run", restate.NewWorkflowHandler(restateChild))
	logs := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})
	endpoint := server.NewRestate().WithLogger(logs, true).Bind(workflow).Bind(childWorkflow)
	go func() { check(endpoint.Start(context.Background(), restateWorker)) }()
})

func openRestate() (runFunc, error) {
	serveRestate()
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}
	resp, err := web.Post(restateAdmin+"/deployments", "application/json", strings.NewReader(`{"uri":"http://`+restateWorker+`"}`))
	if err != nil {
		return nil, err
	}
	resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("registering the deployment: %s", resp.Status)
	}
	resp, err = web.Get(restateIngress + "/restate/health")
	if err != nil {
		return nil, err
	}
	resp.Body.Close()
	c := ingress.NewClient(restateIngress, ingress.WithHttpClient(web))
	return func(id string, s spec) error {
		_, err := ingress.Workflow[spec, bool](c, "Bench", id, "Run").Request(context.Background(), s)
		return err
	}, nil
}
