//go:build gomod

package telemetry

// This import is never compiled. It keeps a recent google.golang.org/genproto in go.mod.
//
// The OTLP exporter needs genproto/googleapis/api, which was split from that module in 2023, and one of
// Pebble's dependencies asks for a version from before the split. With both in its module graph, a program
// that embeds the sidecar would fail "go mod tidy" with an ambiguous import.
import _ "google.golang.org/genproto/googleapis/type/date"
