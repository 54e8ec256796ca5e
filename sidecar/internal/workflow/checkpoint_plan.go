package workflow

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// plan returns the workflow's plan, or nil. The caller must not change it.
func (tx *Tx) plan() *pb.Plan {
	if tx.cachedPlan == nil && tx.record.GetPlanned() {
		tx.cachedPlan = &pb.Plan{}
		tx.GetMessage(planKey, tx.cachedPlan)
	}
	return tx.cachedPlan
}

// planned returns what the plan says of a name, or nil.
func (tx *Tx) planned(name string) *pb.PlannedCheckpoint { return plannedIn(tx.plan(), name) }

func plannedIn(plan *pb.Plan, name string) *pb.PlannedCheckpoint {
	for _, p := range plan.GetCheckpoints() {
		if p.GetName() == name {
			return p
		}
	}
	return nil
}

// DeclarePlan declares a plan for the holder of the lease.
func (tx *Tx) DeclarePlan(lease Lease, req *pb.DeclarePlanRequest) (*pb.DeclarePlanResponse, error) {
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	if tx.Ended() {
		return nil, tx.canceled()
	}
	tx.call = call{serial: req.GetSerial()}
	return tx.declare(req.GetPlan())
}

// DeclarePlanUnowned declares a plan for an agent that holds no lease.
func (tx *Tx) DeclarePlanUnowned(plan *pb.Plan, incarnation []byte) (*pb.DeclarePlanResponse, error) {
	if err := cmp.Or(tx.prepareUnowned(incarnation), tx.checkNotEnded("plan")); err != nil {
		return nil, err
	}
	return tx.declare(plan)
}

func (tx *Tx) declare(plan *pb.Plan) (*pb.DeclarePlanResponse, error) {
	merged := tx.merged(plan)
	if err := limit.Plan(merged); err != nil {
		return nil, err
	}
	if !proto.Equal(merged, tx.plan()) {
		tx.emit(&pb.Change{Kind: &pb.Change_PlanDeclared{PlanDeclared: merged}}, txn.Payload{})
	}
	return &pb.DeclarePlanResponse{Plan: merged}, nil
}

// merged returns the plan with more added. The agent whose work is audited declares the plan, so a
// later declaration can only make it stricter.
func (tx *Tx) merged(more *pb.Plan) *pb.Plan {
	late := tx.call.before(tx.record.GetExecution().GetPlanSerial())
	plan := &pb.Plan{}
	proto.Merge(plan, tx.plan())
	plan.Objective = newer(late, more.GetObjective(), plan.GetObjective())
	for _, add := range more.GetCheckpoints() {
		p := plannedIn(plan, add.GetName())
		if p == nil {
			p = &pb.PlannedCheckpoint{Name: add.GetName(), Optional: true}
			plan.Checkpoints = append(plan.Checkpoints, p)
		}
		p.Type, p.Fingerprint = newer(late, add.GetType(), p.GetType()), newer(late, add.GetFingerprint(), p.GetFingerprint())
		p.Optional = p.GetOptional() && add.GetOptional()
		p.RequiredEvidence = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.GetRequiredEvidence(), add.GetRequiredEvidence()))))
		if d := shortest(p.GetValidFor(), add.GetValidFor()); d != 0 {
			p.ValidFor = durationpb.New(d)
		}
	}
	return plan
}

// newer returns the given value, or the plan's if none is given. A late copy of a request only fills
// in what the plan lacks.
func newer[T comparable](late bool, given, has T) T {
	if late {
		return cmp.Or(has, given)
	}
	return cmp.Or(given, has)
}

// shortest returns the shorter of two limits, where zero means no limit.
func shortest(a, b *durationpb.Duration) time.Duration {
	x, y := a.AsDuration(), b.AsDuration()
	return min(cmp.Or(x, y), cmp.Or(y, x))
}

func (tx *Tx) applyPlan(plan *pb.Plan) {
	tx.record.Planned, tx.cachedPlan = true, plan
	tx.PutMessage(planKey, plan)
	tx.updateDoubt()
}

// missingEvidence returns the required keys that are in none of the lists.
func missingEvidence(planned *pb.PlannedCheckpoint, given ...[]string) (missing []string) {
	for _, key := range planned.GetRequiredEvidence() {
		if !slices.Contains(slices.Concat(given...), key) {
			missing = append(missing, key)
		}
	}
	return missing
}

// firstUnverified returns a required checkpoint whose newest is not verified, or nil.
func (tx *Tx) firstUnverified() *pb.Checkpoint {
	for _, p := range tx.plan().GetCheckpoints() {
		if c := tx.plannedSummary(p); !p.GetOptional() && c.GetState() != verified {
			return c
		}
	}
	return nil
}

// plannedSummary describes the newest checkpoint of a planned name, or the lack of one.
func (tx *Tx) plannedSummary(p *pb.PlannedCheckpoint) *pb.Checkpoint {
	if c := tx.checkpoint(tx.head(namePrefix + p.GetName())); c != nil {
		return tx.checkpointSummary(c)
	}
	return &pb.Checkpoint{
		Name:            p.GetName(),
		Type:            p.GetType(),
		State:           pb.CheckpointState_CHECKPOINT_STATE_PLANNED,
		MissingEvidence: p.GetRequiredEvidence(),
		Required:        !p.GetOptional(),
	}
}
