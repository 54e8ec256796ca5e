package rpc

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// healthPoll is how often readiness is looked at for someone who watches it.
const healthPoll = 250 * time.Millisecond

// A healthService tells of liveness under the name "", and under each service's name
// of readiness, which ends while the store is out of reach.
type healthService struct {
	*health.Server
	ready    func() error
	services []string
	mu       sync.Mutex // It keeps an older result from replacing a newer one.
}

func newHealthService(ready func() error, services []string) *healthService {
	h := &healthService{Server: health.NewServer(), ready: ready, services: services}
	h.refresh()
	return h
}

func (h *healthService) refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := healthv1.HealthCheckResponse_SERVING
	if h.ready() != nil {
		status = healthv1.HealthCheckResponse_NOT_SERVING
	}
	for _, name := range h.services {
		h.SetServingStatus(name, status)
	}
}

func (h *healthService) Check(ctx context.Context, req *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, req)
}

func (h *healthService) List(ctx context.Context, req *healthv1.HealthListRequest) (*healthv1.HealthListResponse, error) {
	h.refresh()
	return h.Server.List(ctx, req)
}

func (h *healthService) Watch(req *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	h.refresh()
	ended := make(chan error, 1)
	go func() { ended <- h.Server.Watch(req, stream) }()
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(healthPoll):
			h.refresh()
		}
	}
}
