package sidecar

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/telemetry"
)

// newTelemetry sets up logs, metrics and traces. It also returns the address of the metrics, if there is one.
func newTelemetry(cfg Config, store journal.Store, log *slog.Logger) (_ *telemetry.Telemetry, metricsAddr string, err error) {
	settings := telemetry.Config{Logger: log, Store: store}
	if cfg.OTLPEndpoint != "" {
		settings.Exporter, err = telemetry.NewExporter(cfg.OTLPEndpoint, log)
		if err != nil {
			return nil, "", err
		}
	}
	if cfg.Metrics != "" {
		network, addr, err := listenAddress(cfg.Metrics, true)
		if err != nil {
			return nil, "", fmt.Errorf("metrics: %w", err)
		}
		// The address is well formed, so this second check can fail only because it is beyond loopback.
		_, _, err = listenAddress(cfg.Metrics, cfg.MetricsPublic || cfg.Insecure)
		if err != nil {
			return nil, "", fmt.Errorf("cannot serve metrics on %s: other machines could read them, with no TLS and no token; "+
				"say --metrics-public, or use a loopback address such as 127.0.0.1:9464", cfg.Metrics)
		}
		settings.Metrics, metricsAddr, err = listen(network, addr, false)
		if err != nil {
			return nil, "", fmt.Errorf("metrics: %w", err)
		}
	}
	t, err := telemetry.New(context.Background(), settings)
	return t, metricsAddr, err
}
