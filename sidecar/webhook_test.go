package sidecar_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar"
)

const (
	webhookKey   = "MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz"
	webhookToken = "t0ken-in-the-url"
)

// An endpoint receives notifications, and checks their signatures.
type endpoint struct {
	*httptest.Server
	r          *rig
	status     atomic.Int32
	deliveries chan delivery
}

type delivery struct{ ID, Body string }

// listenForWebhook restarts the sidecar with a webhook. answer, if given, writes
// the answer in place of the endpoint's status.
func (r *rig) listenForWebhook(answer http.HandlerFunc) *endpoint {
	verifier, err := standardwebhooks.NewWebhook("whsec_" + webhookKey)
	r.ok(err)
	e := &endpoint{r: r, deliveries: make(chan delivery, 100)}
	e.status.Store(http.StatusNoContent)
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		err := verifier.Verify(body, req.Header)
		if err != nil || req.Method != http.MethodPost || req.Header.Get("Content-Type") != "application/json" {
			r.Errorf("%s with %v: %v", req.Method, req.Header, err)
		}
		status := int(e.status.Load())
		e.deliveries <- delivery{req.Header.Get("webhook-id"), string(body)}
		if answer != nil {
			answer(w, req)
		} else {
			w.WriteHeader(status)
		}
	}))
	r.Cleanup(func() {
		r.stop()
		e.Close()
	})
	r.sendWebhookTo(e.URL)
	return e
}

func (r *rig) sendWebhookTo(server string) {
	r.config.WebhookURL, r.config.WebhookSecret = server+"/"+webhookToken, "whsec_"+webhookKey
	r.restart()
}

func (e *endpoint) next() delivery {
	e.r.Helper()
	select {
	case d := <-e.deliveries:
		return d
	case <-time.After(poll.Patience):
		e.r.Fatal("no notification came")
		return delivery{}
	}
}

// tried waits until n tries of a workflow's errands are on record, and returns the last.
func (r *rig) tried(id string, n int) *pb.ErrandTried {
	r.Helper()
	var tries []*pb.ErrandTried
	poll.Until(r, fmt.Sprintf("%d tries are recorded", n), func() bool {
		tries = nil
		for _, e := range r.history(id, 0) {
			if tried := e.GetChange().GetErrandTried(); tried != nil {
				tries = append(tries, tried)
			}
		}
		return len(tries) >= n
	})
	r.equal(len(tries), n)
	return tries[n-1]
}

func TestWebhookHearsOfEachTypeOfEventAndOfNoValue(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	value, ids := jsonValue(`"private"`), map[string]bool{}
	open := func(id string) string {
		return must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{
			WorkflowId: id,
			Name:       "pay",
			Labels:     map[string]string{"team": "a"},
			Input:      value,
		}).GetLease()
	}
	// The whole body is compared, so no value can be in it.
	want := func(kind, id string, data map[string]any) {
		t.Helper()
		d := e.next()
		var got map[string]any
		r.ok(json.Unmarshal([]byte(d.Body), &got))
		for _, event := range r.history(id, 0) {
			if sequence := event.GetChange().GetErrandQueued().GetNotify(); sequence != 0 {
				data["sequence"] = float64(sequence)
			}
		}
		data["workflow_id"], data["name"], data["labels"] = id, "pay", map[string]any{"team": "a"}
		r.equal(got, map[string]any{"type": kind, "timestamp": "2030-01-01T00:00:00Z", "data": data})
		r.equal(ids[d.ID], false)
		ids[d.ID] = true
	}

	lease := open("a")
	must(r, r.agent.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "s", Gate: &pb.ApprovalTerms{Action: value}})
	want("approval.opened", "a", map[string]any{
		"step_id":       "s",
		"approval_id":   r.step("a", "s").GetStep().GetApprovalId(),
		"approval_kind": "APPROVAL_KIND_GATE",
	})
	must(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: "a", Reason: "private"})
	want("workflow.canceled", "a", map[string]any{})

	lease = open("b")
	r.begin(guarded(lease, "s"))
	must(r, r.agent.FinishStep, &pb.FinishStepRequest{
		Lease:   lease,
		StepId:  "s",
		Outcome: &pb.FinishStepRequest_Uncertain{Uncertain: "private"},
	})
	message := r.workflow("b").GetPark().GetMessage()
	r.equal(strings.Contains(message, "private"), false)
	want("workflow.parked", "b", map[string]any{"step_id": "s", "park_reason": "PARK_REASON_UNCERTAIN", "message": message})

	lease = open("c")
	r.record(lease, "s", value)
	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
		Lease:   lease,
		Outcome: &pb.CloseWorkflowRequest_Mismatch{Mismatch: &pb.Mismatch{StepId: "s", Message: `"private" is no time`}},
	})
	want("workflow.parked", "c", map[string]any{"step_id": "s", "park_reason": "PARK_REASON_MISMATCH"})

	must(r, r.agent.CloseWorkflow, faulting(open("no files"), 0, "the database said: private"))
	want("workflow.parked", "no files", map[string]any{"park_reason": "PARK_REASON_ENVIRONMENT"})

	lease = open("w")
	r.save(&pb.SaveCheckpointRequest{Lease: lease, StepId: "c", State: value, Evidence: map[string]string{"k": "private"}})
	must(r, r.operator.AuditCheckpoint, &pb.AuditCheckpointRequest{
		WorkflowId: "w",
		Checkpoint: "c",
		Finding:    &pb.Finding{Reason: "private"},
	})
	r.refused(try(r, r.agent.BeginStep, plain(lease, "s")), parked)
	message = r.workflow("w").GetPark().GetMessage()
	r.equal(strings.Contains(message, "private"), false)
	want("workflow.parked", "w", map[string]any{"step_id": "c", "park_reason": "PARK_REASON_UNVERIFIED", "message": message})

	lease = open("no way back")
	r.refused(try(r, r.agent.Rewind, &pb.RewindRequest{Lease: lease, Terms: &pb.RewindTerms{Checkpoint: "c", Note: "private"}}), parked)
	message = r.workflow("no way back").GetPark().GetMessage()
	r.equal(strings.Contains(message, "private"), false)
	want("workflow.parked", "no way back", map[string]any{"park_reason": "PARK_REASON_REWIND", "message": message})

	r.govern(true)
	must(r, r.agent.BeginStep, writing(open("m"), "s", put("k", `"private"`)))
	want("approval.opened", "m", map[string]any{
		"step_id":       "s",
		"approval_id":   r.approvalOf("m", "s"),
		"approval_kind": "APPROVAL_KIND_MEMORY",
	})

	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
		Lease:   open("d"),
		Outcome: &pb.CloseWorkflowRequest_Error{Error: &pb.Error{Message: "private"}},
	})
	want("workflow.failed", "d", map[string]any{})
	must(r, r.agent.CloseWorkflow, completion(open("e"), value))
	want("workflow.completed", "e", map[string]any{})
	r.equal(r.tried("e", 1).GetFailure(), "")
	r.wantWhole()
}

func TestWebhookHearsOfAWriteThatIsStagedOutsideAnyWorkflow(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	r.write(put("k", "1"))
	r.govern(true)
	staged := r.write(put("k", "2"))
	hears := func(kind string, mentions ...string) {
		t.Helper()
		body := e.next().Body
		for _, text := range append(mentions, `"type":"`+kind+`"`, staged.GetWorkflowId(), `"labels":{"memory":"ns"}`) {
			if !strings.Contains(body, text) {
				t.Errorf("%s does not have %s", body, text)
			}
		}
	}
	hears("approval.opened", staged.GetApprovalId(), "APPROVAL_KIND_MEMORY")
	must(r, r.operator.DecideApproval, deciding(staged.GetApprovalId(), yes))
	hears("workflow.completed")
}

func TestWebhookIsRetriedOnScheduleWithTheSameIDAndBodyThenGivenUp(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	e.status.Store(http.StatusInternalServerError)
	r.complete(r.open("w"))
	first := e.next()
	for n, delay := 1, time.Second; n < 84; n, delay = n+1, min(2*delay, time.Hour) {
		r.wantNextTry(n, delay*4/5, delay)
		r.skip(delay)
		r.equal(e.next(), first)
	}
	last := r.tried("w", 84)
	r.equal(last, &pb.ErrandTried{ErrandSequence: last.GetErrandSequence(), Failure: "it answered with status 500"})
	r.wantWhole()
}

func TestWebhookOutlastsARestartAndAPowerLossAndThenIsSentOnce(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	e.status.Store(http.StatusServiceUnavailable)
	r.complete(r.open("w"))
	first := e.next()
	r.tried("w", 1)
	r.restart()
	r.skip(time.Second)
	r.equal(e.next(), first)
	r.tried("w", 2)
	r.losePower()
	e.status.Store(http.StatusOK)
	r.skip(time.Minute) // on PostgreSQL, the power may have gone before the sidecar gave up its claim
	r.equal(e.next(), first)
	r.equal(r.tried("w", 3).GetFailure(), "")

	r.losePower()
	r.skip(24 * time.Hour)
	r.complete(r.open("later"))
	r.equal(strings.Contains(e.next().Body, `"later"`), true)
	r.tried("w", 3)
}

func hang(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

func TestWebhookThatWasInFlightAtAPowerLossIsSentAgain(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(hang)
	r.complete(r.open("w"))
	first := e.next()
	r.losePower()
	if onPostgres() {
		r.skip(20 * time.Second) // until then, another sidecar might still be sending it
	}
	r.equal(e.next(), first)
}

func TestSlowWebhookDelaysNoTimer(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(hang)
	lease := r.open("w")
	r.ask(lease, "ok")
	e.next()
	must(r, r.agent.BeginStep, &pb.BeginStepRequest{
		Lease:  lease,
		StepId: "nap",
		Wait:   &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(time.Second)},
	})
	r.skip(time.Second)
	poll.Until(r, "the sleep has ended", func() bool { return r.step("w", "nap").GetResult() != nil })
	for _, event := range r.history("w", 0) {
		if tried := event.GetChange().GetErrandTried(); tried != nil {
			t.Errorf("the sleep ended only after the webhook's try: %v", tried)
		}
	}
}

func TestWebhookFollowsNoRedirect(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	for _, code := range []int{http.StatusFound, http.StatusTemporaryRedirect} {
		r := newRig(t)
		r.listenForWebhook(http.RedirectHandler(elsewhere.URL, code).ServeHTTP)
		r.complete(r.open("w"))
		r.equal(r.tried("w", 1).GetFailure(), fmt.Sprint("it answered with status ", code))
	}
}

func TestNothingIsQueuedWithoutAWebhook(t *testing.T) {
	r := newRig(t)
	r.ask(r.open("w"), "ok")
	r.cancel("w")
	for _, event := range r.history("w", 0) {
		r.equal(event.GetChange().GetErrandQueued(), (*pb.Errand)(nil))
	}
	e := r.listenForWebhook(nil)
	r.complete(r.open("later"))
	r.equal(strings.Contains(e.next().Body, `"later"`), true)
}

func TestQueuedNotificationsWaitForAURLAndGoWithTheirWorkflow(t *testing.T) {
	r := newRig(t)
	e := r.listenForWebhook(nil)
	e.status.Store(http.StatusBadGateway)
	r.complete(r.open("deleted"))
	e.next()
	r.tried("deleted", 1)
	r.complete(r.open("kept"))
	kept := e.next()
	r.tried("kept", 1)

	r.config = sidecar.Config{}
	r.restart()
	r.delete("deleted")
	r.skip(time.Minute)
	e = r.listenForWebhook(nil)
	r.equal(e.next(), kept)
	r.tried("kept", 2)
	r.wantWhole()
	r.stop()
	r.equal(len(e.deliveries), 0)
}

func TestWebhooksURLAndSecretAreInNoLogOrHistory(t *testing.T) {
	closed, release, err := port.Hold()
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Location", "%zz"+req.URL.Path)
		w.WriteHeader(http.StatusFound)
	}))
	defer echo.Close()

	for server, cause := range map[string]string{
		"http://" + closed: "connection refused",
		untrusted.URL:      "certificate",
		echo.URL:           "no valid HTTP answer",
		strings.Replace(echo.URL, "http", "https", 1): "HTTP response to HTTPS client",
	} {
		r := newRig(t)
		var seen strings.Builder
		r.config.Logger = slog.New(slog.NewTextHandler(&seen, &slog.HandlerOptions{Level: slog.LevelDebug}))
		r.sendWebhookTo(server)
		r.complete(r.open("w"))
		r.tried("w", 1)
		history := fmt.Sprint(r.history("w", 0))
		r.stop()
		logged := regexp.MustCompile(`.*the sidecar has started.*`).ReplaceAllString(seen.String(), "") // it has the sidecar's own address
		for _, text := range []string{logged, history} {
			if !strings.Contains(text, cause) || strings.Contains(text, "127.0.0.1") || strings.Contains(text, webhookToken) ||
				strings.Contains(text, webhookKey) {
				t.Errorf("want %q and none of the settings in: %s", cause, text)
			}
		}
	}
}

func TestBadWebhookSettingsAreRefusedWithoutBeingShown(t *testing.T) {
	server := httptest.NewServer(nil)
	defer server.Close()
	host := server.Listener.Addr().String()
	for _, c := range []struct{ url, secret, cause string }{
		{host + "/" + webhookToken, webhookKey, "http://"},
		{"ftp://" + host + "/" + webhookToken, webhookKey, "http://"},
		{"https:///" + webhookToken, webhookKey, "host"},
		{server.URL + "/%zz" + webhookToken, webhookKey, "URL"},
		{server.URL, "", "secret"},
		{server.URL, "whsec_" + webhookKey[:28], "24 bytes"},
		{server.URL, webhookKey + "!", "base64"},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		s, err := sidecar.Start(sidecar.Config{
			DataDir:       dir,
			Listen:        "127.0.0.1:0",
			Logger:        quiet,
			WebhookURL:    c.url,
			WebhookSecret: c.secret,
		})
		if err == nil {
			_ = s.Close()
		}
		text := fmt.Sprint(err)
		if !strings.Contains(text, c.cause) || strings.Contains(text, webhookToken) || strings.Contains(text, webhookKey[:28]) {
			t.Errorf("%v: got %v", c, err)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%v: the data directory was created", c)
		}
	}
}
