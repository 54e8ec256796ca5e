package workflow

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// An Opening is what OpenWorkflow needs besides its request.
type Opening struct {
	// Local is whether the call came over a stream straight from a process of this machine.
	Local bool
	// Incarnation and Salt are fresh random bytes.
	Incarnation, Salt []byte
}

// OpenWorkflow creates the workflow if need be and takes its lease.
func (tx *Tx) OpenWorkflow(req *pb.OpenWorkflowRequest, o Opening) (*pb.OpenWorkflowResponse, error) {
	created := &pb.WorkflowCreated{
		Name: req.GetName(), Labels: req.GetLabels(), InputHash: req.GetInputHash(), Incarnation: o.Incarnation, Version: req.GetVersion(),
		RequestDigest: requestDigest(req.GetRequestId()),
	}
	if !req.GetOffered() {
		if err := tx.create(created, req.GetInput()); err != nil {
			return nil, err
		}
	}
	if req.GetRequestId() != "" && tx.opened() != nil && !tx.Ended() {
		if lease := newLease(tx.ID, tx.opened().GetLeaseSalt(), req.GetRequestId()); tx.checkAndRenew(lease) == nil {
			return tx.leaseResponse(req, lease), nil
		}
	}
	tx.Tick()
	digest := requestDigest(req.GetRequestId())
	spent := tx.Served(opening, string(digest))
	if spent && !tx.Ended() {
		return nil, refusal.New(pb.Reason_REASON_LEASE_LOST,
			"the execution that this request began on workflow %q is over; open it again with a new request_id", tx.ID)
	}
	if req.GetOffered() && (!tx.isReady() || tx.record.GetCreated().GetName() != req.GetName()) {
		return nil, tx.notReady()
	}
	resumes := req.GetResumeFailed() && !spent && !tx.Owned() && !tx.onHold() && (tx.Status() == stateFailed || tx.Status() == stateParked)
	if resumes || !tx.Ended() && !tx.Owned() {
		err := cmp.Or(tx.checkRunnable(), tx.checkVersion(req), tx.roomForUnits(slices.Collect(maps.Keys(req.GetBudgets()))...))
		if err != nil {
			return nil, err
		}
	}
	if resumes {
		ids, _ := tx.stepsToRearm() // If no step can be re-armed, new code may yet handle the error.
		tx.resume(ids, &pb.WorkflowResumed{})
	}

	switch {
	case tx.Ended():
		outcome := tx.Outcome(tx.record.GetEndSequence())
		return &pb.OpenWorkflowResponse{State: tx.Status(), Result: outcome.GetResult(), Error: outcome.GetError()}, nil
	case tx.needsPerson():
		return nil, tx.parkRefusal()
	case tx.Owned():
		return nil, refusal.New(pb.Reason_REASON_BUSY, "workflow %q is being executed by %s; wait for it, or follow it with: %s",
			tx.ID, cmp.Or(tx.opened().GetOwner(), "another owner"), command("watch", tx.ID))
	}

	if tx.record.GetSteps() == 0 {
		tx.known = &knownSteps{}
	}
	lease := newLease(tx.ID, o.Salt, req.GetRequestId())
	opened := &pb.ExecutionOpened{
		Execution:     tx.opened().GetExecution() + 1,
		Owner:         req.GetOwner(),
		LeaseTtl:      durationpb.New(cmp.Or(req.GetLeaseTtl().AsDuration(), defaultLeaseTTL)),
		MaxCrashes:    cmp.Or(req.GetMaxCrashes(), defaultMaxCrashes),
		Local:         o.Local,
		LeaseSha256:   lease.digest[:],
		LeaseSalt:     o.Salt,
		Version:       req.GetVersion(),
		RequestDigest: digest,
		Changes:       knownChanges(req.GetChanges()),
	}
	opened.GavePermit = tx.permitsFirstStep(req, opened)
	tx.emit(&pb.Change{Kind: &pb.Change_ExecutionOpened{ExecutionOpened: opened}}, txn.Payload{})
	tx.addBudgets(req.GetBudgets())
	return tx.leaseResponse(req, lease), tx.checkAndRenew(lease)
}

// checkRunnable refuses a workflow that no agent may take up as it is.
func (tx *Tx) checkRunnable() error {
	switch {
	case tx.HoldsWrite():
		return refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q only holds a write to memory; write again with: stepkeep memory put",
			tx.ID)
	case tx.record.GetUndoing():
		return tx.checkRestored()
	}
	return tx.checkForkComplete()
}

// create makes the workflow, or checks that its ID is bound to the same work.
func (tx *Tx) create(created *pb.WorkflowCreated, input *pb.Value) error {
	payload := outcomePayload(input, nil)
	if tx.record == nil {
		if err := cmp.Or(tx.refuseIfDeleted(created.GetRequestDigest()), tx.Source.Room()); err != nil {
			return err
		}
		tx.emit(&pb.Change{Kind: &pb.Change_WorkflowCreated{WorkflowCreated: created}}, payload)
		tx.parkIfForgotten()
		return nil
	}
	bound := tx.record.GetCreated()
	if bound.GetName() != created.GetName() {
		return refusal.New(pb.Reason_REASON_CONFLICT, "workflow %q exists with the name %q, not %q; use another ID",
			tx.ID, bound.GetName(), created.GetName())
	}
	sameHash := len(bound.GetInputHash()) > 0 && bytes.Equal(bound.GetInputHash(), created.GetInputHash())
	bothHashed := len(bound.GetInputHash()) > 0 && len(created.GetInputHash()) > 0
	if !sameHash && (bothHashed || !tx.recordedAs(1, payload)) {
		return refusal.New(pb.Reason_REASON_CONFLICT, "workflow %q exists with another input; use another ID, or see its input with: %s",
			tx.ID, command("status", tx.ID))
	}
	return nil
}

func (tx *Tx) leaseResponse(req *pb.OpenWorkflowRequest, lease Lease) *pb.OpenWorkflowResponse {
	resp := &pb.OpenWorkflowResponse{
		Lease:          lease.Token,
		State:          stateRunning,
		LeaseTtl:       tx.opened().GetLeaseTtl(),
		Execution:      tx.opened().GetExecution(),
		RecordedSteps:  tx.record.GetRecordedSteps(),
		StartedVersion: tx.record.GetStartedVersion(),
		Permit:         tx.permit(),
	}
	if tx.record.GetSteps() > 0 {
		resp.ReplaySequence = tx.Sequence()
	}
	if c := tx.snapshotEnclosed(); c != nil {
		resp.EnclosedCheckpoint, resp.EnclosedSnapshots = numberOf(c), slices.Clip(c.GetSnapshots())
	}
	if req.GetOffered() {
		resp.Input = tx.Outcome(1).GetResult()
	}
	return resp
}

func (tx *Tx) applyOpened(e txn.Event, opened *pb.ExecutionOpened) {
	if tx.opened() == nil && tx.record.GetCreated().GetOrigin() == nil {
		tx.record.StartedVersion = opened.GetVersion()
	}
	tx.record.Execution = &storedv1.Execution{Opened: opened, OpenTime: e.Time.UnixNano()}
	tx.applyPermit(opened.GetGavePermit())
	tx.record.SavedCost = addCost(tx.record.GetSavedCost(), tx.record.GetRecordedCost(), +1)
	tx.record.Park = nil
	tx.NoteServed(opening, string(opened.GetRequestDigest()))
	tx.setStartTime(0)
}

// Busy reports whether OpenWorkflow would be told to wait.
func (s *State) Busy() bool { return s.Owned() && !s.Ended() && !s.needsPerson() }

// CloseWorkflow ends an execution, and with an outcome the workflow.
func (tx *Tx) CloseWorkflow(lease Lease, req *pb.CloseWorkflowRequest) (*pb.CloseWorkflowResponse, error) {
	payload := outcomePayload(req.GetResult(), req.GetError())
	ends := payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED
	if err := tx.checkAndRenew(lease); err == nil {
		tx.close(req, payload, ends)
	} else if !tx.issued(lease) {
		return nil, err
	}

	// The reply follows from the state, so that a resend gets the same one.
	switch {
	case !ends:
	case tx.Status() == stateCanceled:
		return nil, tx.canceled()
	case tx.Status() == stateParked:
		return nil, tx.parkRefusal()
	case !tx.Ended() || len(tx.Events) == 0 && !tx.recordedAs(tx.record.GetEndSequence(), payload):
		return nil, tx.leaseLost(lease)
	}
	return &pb.CloseWorkflowResponse{State: tx.Status()}, nil
}

func (tx *Tx) close(req *pb.CloseWorkflowRequest, payload txn.Payload, ends bool) {
	if req.GetCrashed() {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_CRASHED)
		return
	}
	if req.GetSuspend() != nil {
		tx.closeExecution(tx.suspensionCause(req.GetSuspend()))
		return
	}
	if m := req.GetMismatch(); m != nil {
		tx.parkReportedMismatch(m)
	}
	if fault := req.GetEnvironmentFault(); fault != nil {
		tx.parkEnvironment(fault)
	}
	if !ends {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_RELEASED)
		return
	}
	tx.endAttempts(pb.CloseCause_CLOSE_CAUSE_RELEASED)
	ended := &pb.WorkflowEnded{State: stateCompleted}
	if payload.IsError() {
		ended.State = stateFailed
		ended.FailedStepIds = req.GetFailedStepIds()
	}
	tx.endOrPark(ended, payload, req.GetUnreachedStepIds())
}

// endOrPark ends the workflow on its agent's word, or parks it if that will not do.
func (tx *Tx) endOrPark(ended *pb.WorkflowEnded, outcome txn.Payload, unreached []string) {
	if id, ok := tx.firstUncertain(); ok {
		tx.parkUncertain(id)
	}
	if ended.GetState() == stateCompleted {
		if tx.record.GetRestoring() {
			tx.parkEnvironment(&pb.EnvironmentFault{Message: "the code ended without reaching it"})
		}
		tx.parkIfUnreached(unreached)
		tx.parkIfInDoubt()
		if c := tx.firstUnverified(); c != nil {
			tx.park(pb.ParkReason_PARK_REASON_UNVERIFIED, c.GetStepId(), "%s", tx.untrustedMessage(c, "cannot complete"))
		}
	}
	if !tx.Ended() && tx.record.GetPark() == nil {
		tx.end(ended, outcome)
	}
}

// end ends the workflow, which then waits for nothing and asks nobody.
func (tx *Tx) end(ended *pb.WorkflowEnded, outcome txn.Payload) {
	if tx.record.GetWaitingSteps() > 0 {
		for _, id := range tx.openSteps() {
			tx.withdraw(id)
		}
	}
	tx.emit(&pb.Change{Kind: &pb.Change_WorkflowEnded{WorkflowEnded: ended}}, outcome)
	tx.tellParent()
}

func (tx *Tx) applyEnded(e txn.Event, ended *pb.WorkflowEnded) {
	tx.record.Ended = ended
	tx.record.EndSequence = e.Sequence
	tx.record.Park = nil
	tx.record.StopSequence = e.Sequence
	if ended.GetState() != stateFailed { // A failure keeps the pause, or an agent could fail its way out of one.
		tx.record.PauseRequested = false
	}
	if ended.GetState() == stateCompleted {
		tx.applyCaughtUp()
	}
	tx.setStartTime(0)
}

// ReportProgress records progress, unless it is what is recorded already, or older.
func (tx *Tx) ReportProgress(lease Lease, req *pb.ReportProgressRequest) (*pb.ReportProgressResponse, error) {
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	progress := req.GetProgress()
	tx.call = call{serial: req.GetSerial()}
	known := &pb.Progress{Done: progress.GetDone(), Total: progress.GetTotal(), Note: progress.GetNote()}
	if !tx.Ended() && !proto.Equal(known, tx.record.GetProgress()) && !tx.call.before(tx.record.GetExecution().GetProgressSerial()) {
		tx.emit(&pb.Change{Kind: &pb.Change_Progress{Progress: known}}, txn.Payload{})
	}
	return &pb.ReportProgressResponse{}, nil
}
