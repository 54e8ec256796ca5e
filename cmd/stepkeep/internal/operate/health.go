package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
)

// Health returns the command "stepkeep health".
func Health(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "health",
		Short: "Check that a sidecar is serving",
		Long: `Check that a sidecar is serving, which it is not while its store is out of reach.
With several addresses it checks each, and exits with status 1 unless all serve.`,
		Example: `  stepkeep health
  stepkeep health --addr unix:///run/stepkeep.sock --timeout 2s`,
		Args: cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
			if r.FailsOver {
				return checkEach(ctx, c, r.Addr)
			}
			reply, failure := checkHealth(ctx, r)
			if reply == nil {
				return failure
			}
			storeID := readStoreID(ctx, r)
			err := c.Print(reply, func(t *display.Table) {
				if failure == nil {
					t.Row(isServing(r.Addr))
					showStore(t, storeID)
				}
			}, display.Member{Name: "store_id", Value: storeID})
			return cmp.Or(failure, err)
		}),
	}
}

func isServing(addr string) string { return "the sidecar at " + addr + " is serving" }

// readStoreID returns "" if the sidecar does not admit this caller. The health check itself needs no token.
func readStoreID(ctx context.Context, r *remote.Sidecar) string {
	caller, _ := r.Operator.GetCaller(ctx, &stepkeepv1.GetCallerRequest{})
	return caller.GetStoreId()
}

func showStore(t *display.Table, id string) {
	if id != "" {
		t.Row("  its store has the ID " + id)
	}
}

// checkHealth returns an error unless the sidecar is serving. It also returns the reply, if there was one.
func checkHealth(ctx context.Context, r *remote.Sidecar) (*healthv1.HealthCheckResponse, error) {
	// Naming a service tells a sidecar from any other gRPC server.
	reply, err := r.Health.Check(ctx, &healthv1.HealthCheckRequest{Service: stepkeepv1.OperatorService_ServiceDesc.ServiceName})
	if err != nil || reply.GetStatus() == healthv1.HealthCheckResponse_SERVING {
		return reply, r.Explain(err)
	}
	if cause := whyNotServing(ctx, r); cause != "" {
		return reply, fmt.Errorf("the sidecar at %s is not serving: %s", r.Addr, cause)
	}
	return reply, fmt.Errorf("the sidecar at %s is not serving; its log says why", r.Addr)
}

// whyNotServing pings the sidecar and returns the message of its refusal, or "". A ping needs a token.
func whyNotServing(ctx context.Context, r *remote.Sidecar) string {
	ctx, cancel := r.WithTimeout(ctx)
	defer cancel()
	stream, err := r.Agent.Attach(ctx)
	if err != nil {
		return ""
	}
	ping := &stepkeepv1.Call{Request: &stepkeepv1.Call_Ping{Ping: true}}
	_ = stream.Send(&stepkeepv1.AttachRequest{Calls: []*stepkeepv1.Call{ping}}) // If this fails, so does Recv.
	batch, _ := stream.Recv()
	if len(batch.GetReplies()) > 0 {
		return batch.GetReplies()[0].GetRefusal().GetMessage()
	}
	return ""
}

// A healthReport is the health of one sidecar of several.
type healthReport struct {
	Addr    string `json:"addr"`
	Status  string `json:"status"`
	Error   string `json:"error"`
	StoreID string `json:"store_id"`
}

func checkOne(ctx context.Context, c *cli.Env, addr string) healthReport {
	r, err := c.Dial(addr)
	if err != nil {
		return healthReport{Addr: addr, Status: healthv1.HealthCheckResponse_UNKNOWN.String(), Error: err.Error()}
	}
	defer r.SDK.Close()
	reply, err := checkHealth(ctx, r)
	if err != nil {
		return healthReport{Addr: addr, Status: reply.GetStatus().String(), Error: err.Error()}
	}
	return healthReport{Addr: addr, Status: reply.GetStatus().String(), StoreID: readStoreID(ctx, r)}
}

func checkEach(ctx context.Context, c *cli.Env, list string) error {
	sidecars, err := address.ParseList(list)
	if err != nil {
		return err
	}
	all := make([]healthReport, len(sidecars))
	var checks sync.WaitGroup
	for i, sidecar := range sidecars {
		checks.Go(func() { all[i] = checkOne(ctx, c, sidecar.Text) })
	}
	checks.Wait()

	var failure error
	var firstStore string
	for _, one := range all {
		firstStore = cmp.Or(firstStore, one.StoreID)
		if one.StoreID != "" && one.StoreID != firstStore {
			failure = errors.New("the sidecars serve different stores; list only those of one")
		}
		if one.Error != "" {
			failure = errors.New("not every sidecar is serving")
		}
	}
	err = c.Print(nil, func(t *display.Table) {
		for _, one := range all {
			t.Row(cmp.Or(one.Error, isServing(one.Addr)))
			showStore(t, one.StoreID)
		}
	}, display.Member{Name: "sidecars", Value: all})
	return cmp.Or(err, failure)
}
