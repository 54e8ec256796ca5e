package workflow

import "github.com/stepkeep/stepkeep/sidecar/internal/txn"

// The queues of a workflow, with the form of their items. keptQueue adds 'f', 'i' and 'j'.
const (
	timers        txn.Queue = "t" // time:8 step_id, or the time alone for the workflow's start
	errands       txn.Queue = "x" // time:8 sequence:8
	notifications txn.Queue = "n" // time:8 sequence:8
)

// signals holds the sequence:8 of each event whose signal no step has taken.
func signals(name string) txn.Queue { return txn.Queue("g" + txn.Text(name)) }

// receivers holds sequence:8 step_id for each step that waits for a signal.
func receivers(signal string) txn.Queue { return txn.Queue("r" + txn.Text(signal)) }

// childWaiters holds sequence:8 step_id for each step that waits for a child.
func childWaiters(child string) txn.Queue { return txn.Queue("k" + txn.Text(child)) }
