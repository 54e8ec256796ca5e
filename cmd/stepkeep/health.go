package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) healthCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "health",
		Short: "Check that a sidecar is serving",
		Example: `  stepkeep health
  stepkeep health --addr unix:///run/stepkeep.sock --timeout 2s`,
		Args: argsOfUse,
		RunE: c.withRemote(func(ctx context.Context, r *remote, _ []string) error {
			// Naming a service tells a sidecar from any other gRPC server.
			reply, err := r.health.Check(ctx, &healthv1.HealthCheckRequest{Service: stepkeepv1.OperatorService_ServiceDesc.ServiceName})
			if err != nil {
				return err
			}
			serving := reply.GetStatus() == healthv1.HealthCheckResponse_SERVING
			err = c.print(reply, func(t *display.Table) {
				if serving {
					t.Row("the sidecar at " + r.addr + " is serving")
				}
			})
			if !serving {
				return fmt.Errorf("the sidecar at %s is not serving; its log says why", r.addr)
			}
			return err
		}),
	}
}
