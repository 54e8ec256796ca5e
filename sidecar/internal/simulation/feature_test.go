package simulation

import (
	"reflect"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A feature is one part of the sidecar: what can be done with it, and what the
// model demands of it. Each field is optional.
type feature struct {
	// operations are what the world may do next.
	operations []operation
	// moves are what an agent that holds a lease may do next.
	moves []move
	// witness sees every event once, in order, before the call that caused it is judged.
	witness func(*world, *life, txn.Event)
	// unread sees each store that may have events which the model has not read, at a
	// crash point or after a call. That call may have deleted the named workflow.
	unread func(w *world, r journal.Reader, deleting string)
	// summary sees every summary of a workflow that a caller is shown.
	summary func(*world, *life, *pb.Workflow)
	// caughtUp checks that nothing is left undone, when the sidecar has had its time.
	caughtUp func(*world, *life)
	// judge sees every call that reached the sidecar, even if its reply was lost.
	judge func(*world, *delivery)
	// audit reads back all that the model knows of a workflow, after each restart
	// and at the end of a run.
	audit func(*world, *life)
	// expects names what must be passed to [world.saw] at least once.
	expects []string
}

// An action is picked in proportion to its weight. It reports whether it applied.
type action[F any] struct {
	name   string
	weight int
	try    F
}

type (
	operation = action[func(*world) bool]
	move      = action[func(*world, *agent) bool]
)

var (
	features   []feature
	operations []operation
	moves      []move
)

func register(f feature) {
	features = append(features, f)
	operations = append(operations, f.operations...)
	moves = append(moves, f.moves...)
}

func choose[F any](w *world, actions []action[F]) action[F] {
	total := 0
	for _, a := range actions {
		total += a.weight
	}
	for i, n := 0, w.random.IntN(total); ; i++ {
		n -= actions[i].weight
		if n < 0 {
			return actions[i]
		}
	}
}

// parts holds each feature's share of a state, by its type.
type parts map[reflect.Type]any

func part[T any](p parts) *T {
	key := reflect.TypeFor[T]()
	if p[key] == nil {
		p[key] = new(T)
	}
	return p[key].(*T)
}

// table returns a share that is a map, ready for writing.
func table[M ~map[K]V, K comparable, V any](p parts) M {
	m := part[M](p)
	if *m == nil {
		*m = M{}
	}
	return *m
}

// A tally counts what has happened, by name.
type tally map[string]int

func (t tally) add(other tally) {
	for name, n := range other {
		t[name] += n
	}
}

// missing returns what should have happened and has not.
func (t tally) missing() []string {
	var names []string
	for _, f := range features {
		names = append(names, f.expects...)
	}
	for _, o := range operations {
		names = append(names, o.name)
	}
	for _, m := range moves {
		names = append(names, m.name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return t[name] > 0 })
}
