package workflow

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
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
//	restore                      the history so far is restored from a backup
//	import                       the history so far is imported from an export
//	expired DURATION => yes|no   whether retention of that age would delete it
//	disk full|free
//	damage STEP                  the outcome of a step can no longer be read
//	child starts|ends            the child "kid" of step "start" does so, and its parent hears
//	child is created             "kid" comes to be, as its parent's errand asks
//	in ID                        the lines that follow are about another workflow
//	events [=> KIND...]          the events since the last such line
//	replayable => STEP...        the steps whose outcomes ReadOutcomes would carry
//	listed => STEP[>CALL]...     all the steps that it would list, and the calls that renamed ones answer
//	effects => STEP...           those that a replay must reach
//
// WHO keeps the lease that OpenWorkflow gave it, and its requests carry that. A
// call must succeed unless WANT is "refused REASON", which a part of the message
// may follow. For the rest of WANT see [story.mismatches]. The approval_id "#2" stands for
// the workflow's second approval, and blob:WORD for a blob whose digest is made of WORD.
// A value of the form $NAME is whatever the story first finds there, and !NAME any other.
//
// An RPC needs nothing here if its rule is a method of [Tx] by the same name.
// The rest are in [story.serve].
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

// A record is one workflow or namespace.
type record struct {
	store *fakeSource
	state *State
	// told is how many events the script has been shown.
	told int
	// earlierSteps is how many steps the workflow is taken to have that no event names.
	earlierSteps uint32
}

// A story does the engine's part.
type story struct {
	*record
	records map[string]*record
	now     time.Time
	leases  map[string]Lease
	opens   byte
	names   map[string]string
}

func newStory() *story {
	s := &story{records: map[string]*record{}, now: start, leases: map[string]Lease{}, names: map[string]string{}}
	s.record = s.find("order")
	return s
}

func (s *story) find(id string) *record {
	if s.records[id] == nil {
		s.records[id] = &record{store: newFakeSource(), state: &State{ID: id}}
	}
	return s.records[id]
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
		got = []string{"no"}
		if s.state.timeEntries()[2].Time != 0 {
			got = []string{"yes"}
		}
	case "restart":
		return s.restart()
	case "restore":
		return errors.Join(s.restart(), s.decide((*Tx).RestoredFromBackup))
	case "import":
		return errors.Join(s.restart(), s.decide((*Tx).Imported))
	case "expired":
		age, err := time.ParseDuration(rest)
		got = []string{"no"}
		if err != nil {
			return err
		} else if s.state.Expired(s.now.Add(-age), false) {
			got = []string{"yes"}
		}
	case "disk":
		s.store.full = rest == "full"
		return nil
	case "damage":
		s.store.damaged[s.state.Begin(s.store, s.now, "").step(rest).GetPayloadSequence()] = true
		return nil
	case "child":
		return s.child(rest)
	case "in":
		s.record = s.find(rest)
		return nil
	case "events":
		for _, e := range s.store.events[s.told:] {
			change := e.Change.ProtoReflect()
			got = append(got, string(change.WhichOneof(change.Descriptor().Oneofs().Get(0)).Name()))
		}
		s.told = len(s.store.events)
	case "replayable":
		page := s.state.Begin(s.store, s.now, "").ReplayPage(s.state.Sequence())
		for _, e := range s.store.events {
			if step := page.Add(e); step != nil {
				got = append(got, step.GetStepId())
			}
		}
	case "listed", "effects":
		got = s.listed(verb == "effects")
	default:
		return fmt.Errorf("unknown command %q", verb)
	}
	if checked && strings.Join(got, " ") != want {
		return fmt.Errorf("got %s", strings.Join(got, " "))
	}
	return nil
}

// listed returns the steps of a replay's pages, or those that it must reach.
func (s *story) listed(effectsOnly bool) (ids []string) {
	page := s.state.Begin(s.store, s.now, "").ReplayPage(s.state.Sequence())
	for next := uint64(1); next <= s.state.Sequence(); {
		e := s.store.events[next-1]
		page.Add(e)
		next = page.Next(e)
	}
	steps, effects := page.Steps()
	if effectsOnly {
		return effects
	}
	for _, step := range steps {
		ids = append(ids, strings.TrimSuffix(step.GetStepId()+">"+step.GetCallId(), ">"))
	}
	return ids
}

// due returns the time of the next lease, claim or stored timer, or zero.
func (s *story) due() time.Time {
	due, stored := s.state.Due(), s.state.Begin(s.store, s.now, "").FirstTime(timers)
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
			n++
			if mark == fmt.Sprint("#", n) {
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
	s.state, err = Load(s.state.ID, s.store, nil)
	if err == nil && s.state.Owned() {
		s.state.Expiry = s.now.Add(s.state.Grace())
	}
	return err
}

func (s *story) decide(rule func(*Tx)) error { return s.decideOn(s.record, rule) }

// decideOn runs a rule, and commits what it decided, in a namespace too if it joined one.
func (s *story) decideOn(r *record, rule func(*Tx)) error {
	txs := map[*record]txn.Tx{}
	r.store.join = func(id string) txn.Tx {
		namespace := s.find(id)
		txs[namespace] = s.beginNamespace(namespace)
		return txs[namespace]
	}
	tx := r.state.Begin(r.store, s.now, "script")
	txs[r] = tx
	rule(tx)
	var errs []error
	for r, tx := range txs {
		errs = append(errs, tx.Base().Err(), r.commit(tx))
	}
	return errors.Join(errs...)
}

func (s *story) beginNamespace(r *record) *memory.Tx {
	state, err := memory.Kind.Load(r.state.ID, r.store, nil)
	if err != nil {
		panic(err)
	}
	return memory.Kind.Begin(state, r.store, s.now, "script").(*memory.Tx)
}

// commit stores a decision, and checks it against a replay.
func (r *record) commit(tx txn.Tx) error {
	if tx.Base().Dropped() {
		r.told = 0
	}
	r.store.commit(tx)

	rebuilt, kind := newFakeSource(), txn.Registry{Kind, memory.Kind}.Of(r.state.ID)
	empty, err := kind.Load(r.state.ID, rebuilt, nil)
	if err != nil {
		return err
	}
	replay := kind.Begin(empty, rebuilt, tx.Base().Now, "")
	for _, e := range r.store.events {
		e.Change = proto.CloneOf(e.Change)
		replay.Apply(e)
	}
	if r.earlierSteps > 0 {
		replay.(*Tx).record.Steps += r.earlierSteps
	}
	rebuilt.write(replay.Writes())
	if !maps.EqualFunc(r.store.entries, rebuilt.entries, bytes.Equal) || !maps.EqualFunc(r.store.index, rebuilt.index, bytes.Equal) {
		return fmt.Errorf("stored %q %q\nreplay %q %q", r.store.entries, r.store.index, rebuilt.entries, rebuilt.index)
	}
	return nil
}

var blobWord = regexp.MustCompile(`blob:\w+`)

func spellBlob(word string) string {
	return fmt.Sprintf(`blob{sha256:"%s"}`, strings.Repeat(strings.TrimPrefix(word, "blob:"), sha256.Size)[:sha256.Size])
}

func (s *story) call(who, text, want string) error {
	rpc, text, _ := strings.Cut(text, " ")
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("stepkeep.v1." + rpc + "Request"))
	if err != nil {
		return fmt.Errorf("%s: %w", rpc, err)
	}
	request := kind.New().Interface()
	if err := prototext.Unmarshal([]byte(blobWord.ReplaceAllStringFunc(text, spellBlob)), request); err != nil {
		return err
	}
	if decision, ok := request.(*pb.DecideApprovalRequest); ok {
		decision.ApprovalId = s.approvalID(decision.GetApprovalId())
	}

	if reply, err := s.serve(who, request); !errors.Is(err, errors.ErrUnsupported) {
		if err != nil || strings.HasPrefix(want, "refused ") {
			return checkRefusal(err, want)
		}
		return s.mismatches(reply, want)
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
		s.leases[who], err = ParseLease(opened.GetLease())
		if err != nil {
			return err
		}
	}
	if reply, ok := out[0].Interface().(proto.Message); ok {
		return s.mismatches(reply, want)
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
