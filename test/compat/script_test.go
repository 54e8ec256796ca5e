package compat

import (
	"fmt"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// play runs a script of calls, which reaches states that an SDK passes too quickly.
//
//	== ID                      what follows is about this workflow
//	A: Method request          agent A calls, with its lease
//	op: Method request         an operator calls, with the workflow's ID
//	any: Method request        the request is complete
//	... => REASON              and is refused
//	await WORD Method request  as op, until the reply has the word
//	approve [answer]           the oldest pending approval
//	skip DURATION
func (r *rig) play(script string) {
	r.Helper()
	var id string
	for line := range strings.Lines(script) {
		line, refused, _ := strings.Cut(strings.TrimSpace(line), " => ")
		who, rest, _ := strings.Cut(line, " ")
		method, request, _ := strings.Cut(rest, " ")
		switch who {
		case "", "#":
		case "==":
			id = rest
		case "approve":
			r.approve(id, rest)
		case "skip":
			d, err := time.ParseDuration(rest)
			check(r.T, err)
			r.skip(d)
		case "await":
			name, request, _ := strings.Cut(request, " ")
			r.await(method, name, of(id)+request)
		default:
			if who == "op:" || method == "OpenWorkflow" {
				request = of(id) + request
			} else if who != "any:" {
				request = fmt.Sprintf("lease:%q %s", r.leases[id+who], request)
			}
			reply, err := r.try(method, request)
			if open, ok := reply.(*pb.OpenWorkflowResponse); ok {
				r.leases[id+who] = open.GetLease()
			}
			if why := refusal.FromStatus(err); (err != nil || refused != "") && (why == nil || why.Reason.String() != "REASON_"+refused) {
				r.Errorf("%s: %s: got %v, want %q", id, line, err, refused)
			}
		}
	}
}
