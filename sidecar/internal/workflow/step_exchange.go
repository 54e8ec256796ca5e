package workflow

import (
	"bytes"
	"encoding/json"
	"regexp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// maxExchangeSize is more than any reply that only issues a token.
const maxExchangeSize = 32 << 10

var issuesToken = regexp.MustCompile(`^eyJ[\w-]+\.|"(access_token|accessToken|id_token|client_secret)"\s*:|"value"\s*:\s*"ek_`)

// isCredentialExchange reports whether a step is a request for a token, which the model
// transports of release 0.1.0 recorded. No transport asks for such a step now, so it is
// listed as removed. Otherwise the next new model call would take it, and be a mismatch.
func (tx *Tx) isCredentialExchange(id string, step *storedv1.Step) bool {
	claim := step.GetClaim()
	if claim.GetKind() != pb.StepKind_STEP_KIND_PLAIN || len(claim.GetInputHash()) == 0 || claim.SeenSequence != nil {
		return false
	}
	// A try that failed is known by the one that repeated it.
	name, number := stepid.Split(id)
	for step.GetState() == failed {
		number++
		step = tx.step(stepid.Numbered(name, number))
		if !bytes.Equal(step.GetClaim().GetInputHash(), claim.GetInputHash()) {
			return false
		}
	}
	if step.GetState() != succeeded || tx.Event(step.GetPayloadSequence()).Payload.Size > maxExchangeSize {
		return false
	}
	result, err := tx.Source.Read(step.GetPayloadSequence())
	if err != nil { // The call that reaches the step will report it.
		return false
	}
	var reply struct {
		Status int
		Body   string
	}
	return json.Unmarshal(result, &reply) == nil && reply.Status != 0 && issuesToken.MatchString(reply.Body)
}
