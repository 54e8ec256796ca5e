package telemetry_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func TestSpansGoOutWithTheStandardHeadersAndResource(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", " authorization = Bearer%20a+b== ,x-team=all,")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "X-Team=pay")
	t.Setenv("OTEL_SERVICE_NAME", "billing")
	t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip") // The sidecar heeds no other variable.
	t.Setenv("OTEL_TRACES_SAMPLER", "always_off")
	r := newRig(t, func(r *rig) {
		r.config.OTLPEndpoint += "/otlp/"
		r.collector.answer = func(_ http.ResponseWriter, req *http.Request) bool {
			if req.URL.Path != "/otlp/v1/traces" || req.Header.Get("Authorization") != "Bearer a+b==" || req.Header.Get("X-Team") != "pay" {
				t.Errorf("got %s with %v", req.URL, req.Header)
			}
			return false
		}
	})
	r.complete(r.open("order"))
	r.stop()
	if resource := r.collector.taken()[0].GetResourceSpans()[0].GetResource().String(); !strings.Contains(resource, "billing") {
		t.Errorf("the resource is %s", resource)
	}
}

func TestABusyCollectorGetsEachSpanOnceWhenItIsBack(t *testing.T) {
	var tries atomic.Int32
	r := newRig(t, func(r *rig) {
		r.collector.answer = func(w http.ResponseWriter, _ *http.Request) bool {
			busy := tries.Add(1) == 1
			if busy {
				http.Error(w, marker, http.StatusServiceUnavailable)
			}
			return busy
		}
	})
	r.complete(r.open("order"))
	poll.Until(r, "the collector is back", func() bool { return strings.Contains(r.log.String(), "takes spans again") })
	r.hasMetrics(map[string]float64{"spans_dropped_total": 0})
	r.hasTraces("workflow checkout completed\n  execution released\n")
}

func TestARedirectIsNotFollowed(t *testing.T) {
	elsewhere := newCollector(t)
	r := newRig(t, func(r *rig) {
		r.config.OTLPEndpoint += "?key=" + marker
		r.collector.answer = func(w http.ResponseWriter, req *http.Request) bool {
			http.Redirect(w, req, elsewhere.URL+"/v1/traces", http.StatusTemporaryRedirect)
			return true
		}
	})
	r.complete(r.open("order"))
	poll.Until(r, "both spans are dropped", func() bool { return r.scrape()["spans_dropped_total"] == 2 })
	if len(elsewhere.spans()) > 0 || !strings.Contains(r.log.String(), "307") {
		t.Errorf("%d spans went elsewhere, and the log is:\n%s", len(elsewhere.spans()), r.log.String())
	}
}

func TestACollectorThatNeverAnswersHoldsUpNoStepAndNoShutdown(t *testing.T) {
	var stuck atomic.Int32
	r := newRig(t, func(r *rig) {
		r.collector.answer = func(_ http.ResponseWriter, req *http.Request) bool {
			stuck.Add(1)
			<-req.Context().Done()
			return true
		}
	})
	lease := r.open("order")
	r.run(lease, "first")
	poll.Until(r, "a request is stuck", func() bool { return stuck.Load() > 0 })
	r.run(lease, "second")
	r.complete(lease)
	r.stop()
	if want := `"some spans never reached the collector" spans=4`; !strings.Contains(r.log.String(), want) {
		t.Errorf("the log lacks %s:\n%s", want, r.log.String())
	}
}
