package workflow

import pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"

// Salvaged takes in a workflow of a store that has lost its last writes.
func (tx *Tx) Salvaged() { tx.recovered("was salvaged from a journal that has lost writes") }

// parkIfForgotten follows the creation of a workflow. If the store has lost writes, they may
// have held all of an earlier workflow with this ID. That one had other idempotency keys, so
// not even a plain step may run until an operator has looked.
func (tx *Tx) parkIfForgotten() {
	if !tx.Incomplete || tx.HoldsWrite() || tx.behind() {
		return
	}
	tx.fallBehind(&pb.BackupRestored{NewKeys: true})
	tx.park(pb.ParkReason_PARK_REASON_RESTORED, "",
		"workflow %q may have run before, under other idempotency keys, "+
			"in the writes that this journal lost when it was restored or salvaged; "+
			"to settle each guarded step by hand: %s; or if it is surely new: %s; to stop this for all new workflows: %s",
		tx.ID, command("resume", tx.ID), command("resume", tx.ID, "--caught-up"), command("caught-up"))
}
