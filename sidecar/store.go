package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/journal/pgstore"
)

// openTimeout bounds the wait for a database that takes a connection and then stalls.
const openTimeout = time.Minute

// openStore opens the journal to serve, and also returns its name for the log.
func openStore(cfg Config, log *slog.Logger) (journal.Store, string, error) {
	if cfg.StoreURL != "" {
		url, err := location.URL(cfg.StoreURL)
		if err != nil {
			return nil, "", fmt.Errorf("StoreURL cannot be used: %w", err)
		} else if cfg.DataDir != "" || cfg.MinFree != 0 {
			return nil, "", errors.New("StoreURL cannot go with DataDir or MinFree, which are for a journal on this machine's disk")
		}
		ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
		defer cancel()
		store, err := pgstore.Open(ctx, url, pgstore.Options{Logger: log})
		return store, location.Show(url), err
	}
	if location.IsURL(cfg.DataDir) {
		return nil, "", errors.New("DataDir names a database; that goes in StoreURL")
	}
	dir, err := dataDir(cfg.DataDir)
	if err != nil {
		return nil, "", err
	}
	store, err := pebblestore.Open(dir, pebblestore.Options{MinFree: cfg.MinFree, Logger: log})
	if err != nil {
		return nil, "", err
	}
	if store.Created() {
		log.Info("created a new, empty store", "directory", dir)
	}
	return store, dir, nil
}

// dataDir returns an absolute path, since a program may change its working directory.
func dataDir(named string) (string, error) {
	if named == "" {
		return datadir.Find()
	}
	return filepath.Abs(named)
}
