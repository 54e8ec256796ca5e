package webhook

import (
	"encoding/base64"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

func key(letter string, size int) string {
	return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, size)))
}

// accepts reports whether a receiver that knows one key takes a notification that is signed with secrets.
func accepts(t *testing.T, known, secrets string) bool {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(known)
	if err != nil {
		t.Fatal(err)
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		if verifier.Verify(body, req.Header) != nil {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer receiver.Close()
	sender, err := New(receiver.URL, secrets)
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	return sender.Send(t.Context(), &workflow.Notification{ID: "msg_1"}) == nil
}

func TestAReceiverNeedsOnlyOneOfTheKeysOfARotation(t *testing.T) {
	old, next := key("o", 24), key("n", 32)
	for _, secrets := range []string{
		"whsec_" + old + "\nwhsec_" + next + "\n",
		"whsec_" + old + "\r\n\r\nwhsec_" + next,
		"whsec_" + next + " whsec_" + old,
		old + ", whsec_" + next,
	} {
		if !accepts(t, old, secrets) || !accepts(t, next, secrets) || accepts(t, key("x", 24), secrets) {
			t.Errorf("%q does not sign with its two keys and no other", secrets)
		}
	}
}

func TestASecretThatIsWrappedOverLinesIsOneSecret(t *testing.T) {
	long := key("l", 64)
	if !accepts(t, long, "whsec_"+long[:64]+"\n"+long[64:]+"\n") {
		t.Error("the receiver refused the signature")
	}
}

func TestOneBadSecretAmongSeveralIsRefusedWithoutBeingShown(t *testing.T) {
	good := key("g", 32)
	for _, secrets := range []string{good + " whsec_" + key("s", 23), good + " whsec_", good + " " + good, good + "\n" + good} {
		_, err := newSigner(secrets)
		if err == nil || strings.Contains(err.Error(), good) {
			t.Errorf("%q: got %v", secrets, err)
		}
	}
}

func TestRetryAfterIsReadInBothForms(t *testing.T) {
	now := time.Date(2030, 1, 1, 9, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		retryAfter, date string
		want             time.Duration
	}{
		{"120", "", 2 * time.Minute},
		{"99999999999999999999999", "", math.MaxInt64},
		{"Tue, 01 Jan 2030 09:05:00 GMT", "", 5 * time.Minute},
		{"Tue, 01 Jan 2030 08:05:00 GMT", "Tue, 01 Jan 2030 08:00:00 GMT", 5 * time.Minute},
		{"Tue, 01 Jan 2030 08:05:00 GMT", "", 0},
		{"", "", 0},
		{"-5", "", 0},
		{"soon", "", 0},
	} {
		got := retryAfter(http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}, now)
		if got != c.want {
			t.Errorf("Retry-After %q with Date %q: got %v, want %v", c.retryAfter, c.date, got, c.want)
		}
	}
}
