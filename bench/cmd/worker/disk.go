package main

import (
	"slices"

	"github.com/stepkeep/stepkeep/bench/internal/slowsync"
)

// slowPrefix marks a workload that harness.sh runs under slowsync, as in slow-conc.
const slowPrefix = "slow-"

// requireSlowDisk keeps a figure of the ordinary disk from being reported as one of the slow disk.
func requireSlowDisk() {
	const probes = 5
	if quickest := slices.Min(timeSyncs(scratch("probe"), probes, 0)); quickest < slowsync.Delay {
		fail("a sync took only %v, so the disk is not slowed; use run.sh or compare.sh", quickest)
	}
}
