package workflow

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// TestScripts plays the stories in testdata. Each starts at a line "== title",
// with a workflow that does not exist yet. Its other lines are
//
//	# a comment
//	WHO: RPC REQUEST [=> WANT]   a call, with its request in protobuf text format
//	WHO: disconnects             the local stream that holds WHO's lease breaks
//	wait DURATION                time passes, and what is due is done
//	skip DURATION                time passes, and every timer is late
//	ready => yes|no              whether a worker would be offered the workflow
//	restart                      the sidecar dies, and forgets what is not journaled
//	disk full|free
//	events [=> KIND...]          the events since the last such line
//	replayable => STEP...        the steps that ReadOutcomes would return
//
// WHO keeps the lease that OpenWorkflow gave it, and its requests carry that. A
// call must succeed unless WANT is "refused REASON", which a part of the message
// may follow. For the rest of WANT see [mismatches]. The approval_id "#2" stands for
// the second approval that was opened.
//
// An RPC needs nothing here if its rule is a method of [Tx] by the same name.
// After every line, the entries must be those that a replay of the events gives.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		number := 0
		for story := range strings.SplitSeq(string(text), "\n== ") {
			lines := strings.Split(story, "\n")
			t.Run(strings.TrimSuffix(filepath.Base(path), ".txt")+"/"+strings.TrimPrefix(lines[0], "== "), func(t *testing.T) {
				s := newStory()
				for i, line := range lines[1:] {
					if err := s.play(line); err != nil {
						t.Fatalf("%s:%d: %s\n%v", path, number+i+2, line, err)
					}
				}
			})
			number += len(lines)
		}
	}
}

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// A story does the engine's part for one workflow.
type story struct {
	store  *memory
	state  *State
	now    time.Time
	leases map[string]Lease
	opens  byte
	// told is how many events the script has been shown.
	told int
	// earlierSteps is how many steps the workflow is taken to have that no event names.
	earlierSteps uint32
}

func newStory() *story {
	return &story{store: newMemory(), state: &State{ID: "order"}, now: start, leases: map[string]Lease{}}
}

func (s *story) play(line string) error {
	if line == "" || line[0] == '#' {
		return nil
	}
	command, want, checked := strings.Cut(line, "=>")
	verb, rest, _ := strings.Cut(strings.TrimSpace(command), " ")
	want = strings.TrimSpace(want)
	if who, ok := strings.CutSuffix(verb, ":"); ok {
		if rest == "disconnects" {
			return s.decide(func(tx *Tx) { tx.Disconnect(s.leases[who]) })
		}
		return s.call(who, rest, want)
	}

	var got []string
	switch verb {
	case "wait":
		d, err := time.ParseDuration(rest)
		if err != nil {
			return err
		}
		return s.wait(s.now.Add(d))
	case "skip":
		d, err := time.ParseDuration(rest)
		s.now = s.now.Add(d)
		return err
	case "ready":
		if got = []string{"no"}; s.state.Appointments()[2].Time != 0 {
			got = []string{"yes"}
		}
	case "restart":
		return s.restart()
	case "disk":
		s.store.full = rest == "full"
		return nil
	case "events":
		for _, e := range s.store.events[s.told:] {
			change := e.Change.ProtoReflect()
			got = append(got, string(change.WhichOneof(change.Descriptor().Oneofs().Get(0)).Name()))
		}
		s.told = len(s.store.events)
	case "replayable":
		tx := s.state.Begin(s.store, s.now, "")
		for _, e := range s.store.events {
			if claim := tx.Replayable(e); claim != nil {
				got = append(got, claim.GetStepId())
			}
		}
	default:
		return fmt.Errorf("unknown command %q", verb)
	}
	if checked && strings.Join(got, " ") != want {
		return fmt.Errorf("got %s", strings.Join(got, " "))
	}
	return nil
}

// due returns the time of the next lease, claim or stored timer, or zero.
func (s *story) due() time.Time {
	due, stored := s.state.Due(), s.state.Begin(s.store, s.now, "").firstTime(timers)
	if stored != 0 && (due.IsZero() || stored < due.UnixNano()) {
		return time.Unix(0, stored)
	}
	return due
}

// approvalID returns the identifier of the approval that "#N" stands for.
func (s *story) approvalID(mark string) string {
	n := 0
	for _, e := range s.store.events {
		if opened := e.Change.GetStepWaiting().GetApproval(); opened != nil {
			if n++; mark == fmt.Sprint("#", n) {
				return opened.GetApprovalId()
			}
		}
	}
	return mark
}

// wait ticks only when something is due, as the engine does.
func (s *story) wait(until time.Time) error {
	for due := s.due(); !due.IsZero() && !due.After(until); due = s.due() {
		if due.After(s.now) {
			s.now = due
		}
		if err := s.decide((*Tx).Tick); err != nil {
			return err
		} else if s.due().Equal(due) {
			return errors.New("a tick left undone what was due")
		}
	}
	s.now = until
	return nil
}

func (s *story) restart() (err error) {
	if s.state, err = Load(s.state.ID, s.store, nil); err == nil && s.state.Owned() {
		s.state.Expiry = s.now.Add(s.state.Grace())
	}
	return err
}

// decide runs a rule, commits what it decided, and checks it against a replay.
func (s *story) decide(rule func(*Tx)) error {
	tx := s.state.Begin(s.store, s.now, "script")
	if rule(tx); tx.Err() != nil {
		return tx.Err()
	}
	if tx.Dropped() {
		s.told = 0
	}
	s.store.commit(tx)

	rebuilt := newMemory()
	replay := (&State{ID: s.state.ID}).Begin(rebuilt, s.now, "")
	for _, e := range s.store.events {
		e.Change = proto.CloneOf(e.Change)
		replay.Apply(e)
	}
	if s.earlierSteps > 0 {
		replay.record.Steps += s.earlierSteps
	}
	rebuilt.write(replay.Writes())
	if !maps.EqualFunc(s.store.entries, rebuilt.entries, bytes.Equal) || !maps.EqualFunc(s.store.index, rebuilt.index, bytes.Equal) {
		return fmt.Errorf("stored %q %q\nreplay %q %q", s.store.entries, s.store.index, rebuilt.entries, rebuilt.index)
	}
	return nil
}

func (s *story) call(who, text, want string) error {
	rpc, text, _ := strings.Cut(text, " ")
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("stepkeep.v1." + rpc + "Request"))
	if err != nil {
		return fmt.Errorf("%s: %w", rpc, err)
	}
	request := kind.New().Interface()
	if err := prototext.Unmarshal([]byte(text), request); err != nil {
		return err
	}
	if decision, ok := request.(*pb.DecideApprovalRequest); ok {
		decision.ApprovalId = s.approvalID(decision.GetApprovalId())
	}

	var out []reflect.Value
	err = s.decide(func(tx *Tx) {
		rule := reflect.ValueOf(tx).MethodByName(rpc)
		var args []reflect.Value
		for parameter := range rule.Type().Ins() {
			args = append(args, reflect.ValueOf(s.argument(who, parameter, request)))
		}
		out = rule.Call(args)
	})
	if err != nil {
		return err
	}
	if refused, _ := out[len(out)-1].Interface().(error); refused != nil || strings.HasPrefix(want, "refused ") {
		return checkRefusal(refused, want)
	}
	if opened, _ := out[0].Interface().(*pb.OpenWorkflowResponse); opened.GetLease() != "" {
		if s.leases[who], err = ParseLease(opened.GetLease()); err != nil {
			return err
		}
	}
	if reply, ok := out[0].Interface().(proto.Message); ok {
		return mismatches(reply, want)
	} else if got := fmt.Sprint(out[0]); got != want {
		return fmt.Errorf("got %s", got)
	}
	return nil
}

func (s *story) argument(who string, parameter reflect.Type, request proto.Message) any {
	switch parameter {
	case reflect.TypeOf(request):
		return request
	case reflect.TypeFor[Lease]():
		return s.leases[who]
	case reflect.TypeFor[[]byte]():
		return []byte("incarnation")
	case reflect.TypeFor[Opening]():
		s.opens++
		return Opening{Local: who != "remote", Incarnation: []byte{s.opens}, Salt: []byte{s.opens}}
	}
	// A rule that needs one field alone takes the one after the lease or the ID.
	field := request.ProtoReflect().Get(request.ProtoReflect().Descriptor().Fields().ByNumber(2)).Interface()
	if m, ok := field.(protoreflect.Message); ok {
		return m.Interface()
	}
	return field
}

func checkRefusal(err error, want string) error {
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		return errors.Join(errors.New("it was not refused"), err)
	}
	reason, part, _ := strings.Cut(strings.TrimPrefix(want, "refused "), " ")
	if r.Reason.String() != "REASON_"+reason || !strings.Contains(r.Message, part) {
		return fmt.Errorf("got %v: %s", r.Reason, r.Message)
	}
	return nil
}
