package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// A Sidecar is a connection to a sidecar, with a client for each of its services.
type Sidecar struct {
	failFastConn
	Operator stepkeepv1.OperatorServiceClient
	Agent    stepkeepv1.AgentServiceClient
	Memory   stepkeepv1.MemoryServiceClient
	Health   healthv1.HealthClient
	Addr     string
	// Blocking is the connection without the timeout, for a call that may rightly take any length of time.
	Blocking grpc.ClientConnInterface
	// SDK owns the connection. Closing it closes the Sidecar.
	SDK *client.Client

	healthCommand string
}

// Options are the settings of a connection.
type Options struct {
	// Timeout limits each call. Zero means no limit.
	Timeout time.Duration
	// Logger is told when the SDK waits for a sidecar or moves to another.
	Logger *slog.Logger
	// HealthCommand is the command line that an error suggests when the sidecar does not answer.
	HealthCommand string
}

// Dial prepares a connection to one address, or to a list of them. It makes no call.
func Dial(addr string, options Options) (*Sidecar, error) {
	sdk, err := client.Dial(addr, client.Logger(options.Logger))
	if err != nil {
		return nil, err
	}
	conn := failFastConn{conn: sdk.Conn(), timeout: options.Timeout, FailsOver: isList(sdk.Addr())}
	return &Sidecar{
		failFastConn: conn,
		Operator:     stepkeepv1.NewOperatorServiceClient(conn),
		Agent:        stepkeepv1.NewAgentServiceClient(conn),
		Memory:       stepkeepv1.NewMemoryServiceClient(conn),
		Health:       healthv1.NewHealthClient(conn),
		Addr:         sdk.Addr(),
		Blocking:     sdk.Conn(),
		SDK:          sdk,

		healthCommand: options.HealthCommand,
	}, nil
}

func isList(addr string) bool {
	sidecars, _ := address.ParseList(addr)
	return len(sidecars) > 1
}

// Explain turns a gRPC error into a message that says what to do. It returns any other error as it is.
func (r *Sidecar) Explain(err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	// The sidecar's own errors have details, and their messages already say what to do.
	if len(s.Details()) > 0 {
		return errors.New(s.Message())
	}
	switch s.Code() {
	case codes.Unavailable:
		return r.explainUnavailable(err, s.Message())
	case codes.DeadlineExceeded:
		return fmt.Errorf("the sidecar at %s did not answer within %v, and may still act on the call; raise --timeout, or try: %s",
			r.Addr, r.timeout, r.healthCommand)
	case codes.Unimplemented, codes.NotFound:
		return fmt.Errorf("the server at %s is not a sidecar, or is older than this command (%s); check --addr", r.Addr, s.Message())
	}
	return fmt.Errorf("the call to %s failed (%v): %s", r.Addr, s.Code(), s.Message())
}

func (r *Sidecar) explainUnavailable(err error, message string) error {
	if errors.Is(err, client.ErrNoSidecar) {
		return fmt.Errorf("%s; try: %s", message, r.healthCommand)
	}
	if r.FailsOver {
		return fmt.Errorf("%s; it may have acted on the call, so check that, and run the command again", message)
	}
	if diagnosis := address.Diagnose(r.Addr, message); diagnosis != "" {
		return errors.New(diagnosis)
	}
	cause := address.Cause(message)
	if cause == fs.ErrPermission.Error() {
		return fmt.Errorf("cannot connect to %s (%s); run this as the user that runs the sidecar", r.Addr, cause)
	}
	serve := "stepkeep serve"
	if r.Addr != address.Default {
		serve += " --listen " + shell.Quote(r.Addr)
	}
	return fmt.Errorf("no sidecar answers at %s (%s); check --addr, or start one: %s", r.Addr, cause, serve)
}

// IsRefusal says whether the sidecar itself refused a call for this reason.
func IsRefusal(err error, reason stepkeepv1.Reason) bool {
	r := refusal.FromStatus(err)
	return r != nil && r.Reason == reason
}

// IsLoss says whether a stream that should have gone on ended because the sidecar went away.
// A nil error, which is the normal end of a stream, counts too.
func IsLoss(err error) bool {
	code := status.Code(err)
	return code == codes.OK || code == codes.Unavailable || code == codes.DeadlineExceeded
}
