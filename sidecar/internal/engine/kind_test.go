package engine

import (
	"slices"
	"testing"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// An alarm is a kind of log that the engine has never heard of. It rings a minute after each event.
type (
	alarmKind  struct{}
	alarmState struct {
		id       string
		sequence uint64
		due      int64
	}
	alarmTx struct {
		*alarmState
		txn.Overlay
	}
)

func (alarmKind) Prefix() string                { return "\x1f" }
func (alarmKind) Subject(id string) txn.Subject { return txn.Subject{Name: "alarm " + id[1:]} }

func (alarmKind) Listings() []txn.Listing {
	return []txn.Listing{{Prefix: "!", ID: func(id string) string { return id }}}
}

func (alarmKind) Load(id string, source txn.Source, _ txn.State) (txn.State, error) {
	record, err := source.Entry(txn.RecordKey)
	sequence, rest := txn.SplitNumber(string(record))
	due, _ := txn.SplitNumber(rest)
	return &alarmState{id, sequence, int64(due)}, err
}

func (k alarmKind) Begin(state txn.State, source txn.Source, now time.Time, actor string) txn.Tx {
	s := state.(*alarmState)
	return &alarmTx{s, txn.NewOverlay(k, s.id, s.sequence, source, now, actor)}
}

func (s *alarmState) Sequence() uint64 { return s.sequence }
func (tx *alarmTx) Exists() error      { return nil }
func (tx *alarmTx) Founded() bool      { return true }

func (tx *alarmTx) TimeEntries() []txn.TimeEntry {
	return []txn.TimeEntry{{Index: txn.Timers, Time: tx.due}}
}

func (tx *alarmTx) Tick() {
	if tx.Now.UnixNano() >= tx.due {
		change := &pb.Change{Kind: &pb.Change_WorkflowDue{WorkflowDue: &pb.WorkflowDue{}}}
		e := txn.Event{Sequence: tx.sequence + 1, Time: tx.Now, Actor: tx.Actor, Change: change}
		tx.Apply(e)
		tx.Events = append(tx.Events, e)
	}
}

func (tx *alarmTx) Apply(e txn.Event) {
	if tx.sequence == 0 {
		tx.SetIndex("!"+tx.id, []byte{})
	} else {
		tx.SetIndex(txn.Timers.From(tx.due)+tx.id, nil)
	}
	tx.sequence, tx.due = e.Sequence, e.Time.Add(time.Minute).UnixNano()
	tx.SetIndex(txn.Timers.From(tx.due)+tx.id, []byte{})
	tx.Put(txn.RecordKey, []byte(txn.Number(tx.sequence)+txn.Number(tx.due)))
}

func (tx *alarmTx) Writes() []txn.Write { return tx.AppendEntryWrites(tx.AppendIndexWrites(nil)) }

func TestANewKindOfLogIsCommittedTimedAndVerified(t *testing.T) {
	known := logs.Kinds
	logs.Kinds = append(slices.Clip(known), alarmKind{})
	t.Cleanup(func() { logs.Kinds = known })
	const id = "\x1fmorning"

	r := newRig(t)
	r.check(decide(r.ctx, r.Engine, Caller{}, id, func(tx *alarmTx) (any, error) {
		tx.Tick()
		return nil, nil
	}))
	r.wait(59 * time.Second) // It is not due yet.
	r.wait(time.Second)
	r = r.another()
	r.wait(time.Minute)

	var findings []*pb.VerifyResponse
	r.check(nil, r.Verify(r.ctx, Caller{}, &pb.VerifyRequest{}, func(f *pb.VerifyResponse) error {
		findings = append(findings, f)
		return nil
	}))
	if len(findings) != 1 || findings[0].GetSequence() != 3 || findings[0].GetDamage() != "" {
		t.Errorf("verify found %v; want one whole log that was set and has rung twice", findings)
	}
	if _, err := r.PauseWorkflow(r.ctx, Caller{}, &pb.PauseWorkflowRequest{WorkflowId: id}); !hasReason(err, pb.Reason_REASON_NOT_FOUND) {
		t.Errorf("a workflow's command on it gave %v; want NOT_FOUND", err)
	}
}
