package main

import "time"

// early is the step that late ones are held against, and how many steps on each
// side of either are counted.
const early = 100

// long compares the steps around step n of one workflow with its first ones.
func long(n int) result {
	if n < early {
		fail("long needs at least %d steps", early)
	}
	s := startSidecar("long")
	defer s.stop()
	run := onStepkeep(s.client, plain)
	// Syncs are slower until Pebble recycles its logs, which would flatter the late steps.
	runAll(run, "warm", callers, spec{Steps: n / 200})

	times, _ := timeSteps(run, n+early)
	r := result{}
	contrast(r, "step", "ms", percentile(times[:2*early], 50), percentile(times[n-early:], 50))
	// A median hides a cost that is paid only now and then.
	tenth := len(times) / 10
	contrast(r, "tenth", "ms", mean(times[:tenth]), mean(times[len(times)-tenth:]))
	return r
}

func mean(times []time.Duration) (sum time.Duration) {
	for _, t := range times {
		sum += t
	}
	return sum / time.Duration(len(times))
}
