package main

import (
	"errors"
	"net"
	"time"
)

// A system runs [body] or [fan] as a workflow in this process.
type system struct {
	// open is tried again until the server is up.
	open     func() (runFunc, error)
	recovery recovery
	// syncsPerStep, if set, is what the syncs workload insists on.
	syncsPerStep int
}

// A runFunc starts a workflow and waits for its result.
type runFunc func(id string, s spec) error

// A recovery is how a system resumes a workflow whose process was killed.
type recovery int

const (
	unasked   recovery = iota // as soon as a new process has opened the system
	whenAsked                 // when the workflow is run again under its ID
	never
)

// errParked is a runFunc's error when it will not repeat an interrupted step.
var errParked = errors.New("the workflow is parked")

var systems = map[string]system{
	"stepkeep":          {open: openPlain, recovery: whenAsked, syncsPerStep: 1},
	"stepkeep-guarded":  {open: openGuarded, recovery: whenAsked, syncsPerStep: 2},
	"stepkeep-unary":    {open: openUnary, recovery: whenAsked, syncsPerStep: 1},
	"stepkeep-postgres": {open: openPlain, recovery: whenAsked},
	"floor":             {open: openFloor, recovery: never, syncsPerStep: 1},
	"restate":           {open: openRestate},
	"dbos-postgres":     {open: openDBOSPostgres},
	"dbos-sqlite":       {open: openDBOSSQLite},
	"dbos-sqlite-full":  {open: openDBOSSQLiteFull},
	"temporal":          {open: openTemporalDefault},
	"temporal-tuned":    {open: openTemporalTuned},
	"temporal-local":    {open: openTemporalLocal},
}

func chosen() system {
	s, ok := systems[*peer]
	if !ok {
		fail("no system is named %q; there are %s", *peer, names(systems))
	}
	return s
}

// open opens the chosen system, and waits for its server if need be.
func open() runFunc {
	var run runFunc
	check(untilUp(func() (err error) {
		run, err = chosen().open()
		return err
	}))
	return run
}

// untilUp tries something until it succeeds, for as long as a server may take to start.
func untilUp(try func() error) error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := try()
		if err == nil || time.Since(start) > 30*time.Second {
			return err
		}
	}
}

// listening keeps a client's own reconnect delays out of the time to start.
func listening(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
