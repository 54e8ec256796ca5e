package main

import (
	"context"
	"database/sql"
	"log/slog"
	"os"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
)

func openDBOSPostgres() (runFunc, error) {
	if err := listening(postgresAddr); err != nil {
		return nil, err
	}
	return openDBOS(dbos.Config{DatabaseURL: postgresURL})
}

// The default is a WAL with synchronous=NORMAL, so a commit is not fsynced.
func openDBOSSQLite() (runFunc, error) {
	return openDBOS(dbos.Config{DatabaseURL: "sqlite:" + *dataDir + "/dbos.db"})
}

// These are DBOS's own pool settings, but with synchronous=FULL. That takes a
// handle: given a URL, DBOS sets one pooled connection back to NORMAL.
func openDBOSSQLiteFull() (runFunc, error) {
	db := must(sql.Open("sqlite", "file:"+*dataDir+"/dbos.db?_txlock=immediate&_pragma=busy_timeout(5000)"+
		"&_pragma=foreign_keys(ON)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"))
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(4)
	return openDBOS(dbos.Config{SQLiteSystemDB: db})
}

func dbosWorkflow(ctx dbos.Context, s spec) (bool, error) {
	switch s.Shape {
	case inParallel:
		return true, fan(s, func(i int) (future, error) { return startDBOSStep(ctx, s, i) })
	case inChildren:
		return true, fan(s, func(i int) (future, error) { return startDBOSChild(ctx, i) })
	default:
		return true, body(s, func(i int) (string, error) {
			return dbos.RunAsStep(ctx, func(context.Context) (string, error) { return step(s, i) }, dbos.WithStepName("step"))
		})
	}
}

func startDBOSStep(ctx dbos.Context, s spec, i int) (future, error) {
	done, err := dbos.Go(ctx, func(context.Context) (string, error) { return step(s, i) }, dbos.WithStepName("step"))
	return func() (string, error) {
		outcome := <-done
		return outcome.Result, outcome.Err
	}, err
}

func startDBOSChild(ctx dbos.Context, i int) (future, error) {
	handle, err := dbos.RunWorkflow(ctx, dbosChild, i)
	return func() (string, error) { return handle.GetResult() }, err
}

func dbosChild(ctx dbos.Context, i int) (string, error) {
	return dbos.RunAsStep(ctx, func(context.Context) (string, error) { return childStep(i) }, dbos.WithStepName("step"))
}

// With no Conductor key in config, DBOS connects to its database and nothing else.
func openDBOS(config dbos.Config) (runFunc, error) {
	config.AppName, config.ApplicationVersion = "bench", "1"
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	ctx, err := dbos.NewContext(context.Background(), config)
	if err != nil {
		return nil, err
	}
	dbos.RegisterWorkflow(ctx, dbosWorkflow)
	dbos.RegisterWorkflow(ctx, dbosChild)
	return func(id string, s spec) error {
		handle, err := dbos.RunWorkflow(ctx, dbosWorkflow, s, dbos.WithWorkflowID(id))
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	}, dbos.Launch(ctx)
}
