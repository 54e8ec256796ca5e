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

// A servedStore is the journal that a sidecar serves.
type servedStore struct {
	store journal.Store
	// name says where the store is, for the log. It has no password.
	name string
	// owned says that the sidecar opened the store, and so must close it.
	owned bool
}

func (s servedStore) close() error {
	if !s.owned {
		return nil
	}
	return s.store.Close()
}

func openStore(cfg Config, log *slog.Logger) (servedStore, error) {
	switch {
	case cfg.Store != nil:
		return servedStore{store: cfg.Store, name: "the program's own"}, nil
	case cfg.StoreURL != "":
		return openPostgres(cfg, log)
	default:
		return openPebble(cfg, log)
	}
}

func openPostgres(cfg Config, log *slog.Logger) (servedStore, error) {
	url, err := location.URL(cfg.StoreURL)
	if err != nil {
		return servedStore{}, fmt.Errorf("StoreURL cannot be used: %w", err)
	}
	if cfg.DataDir != "" || cfg.MinFree != 0 {
		return servedStore{}, errors.New("StoreURL cannot go with DataDir or MinFree, which are for a journal on this machine's disk")
	}
	ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
	defer cancel()
	store, err := pgstore.Open(ctx, url, pgstore.Options{Logger: log})
	if err != nil {
		return servedStore{}, err
	}
	return servedStore{store: store, name: location.Show(url), owned: true}, nil
}

func openPebble(cfg Config, log *slog.Logger) (servedStore, error) {
	if location.IsURL(cfg.DataDir) {
		return servedStore{}, errors.New("DataDir names a database; that goes in StoreURL")
	}
	dir, err := dataDir(cfg.DataDir)
	if err != nil {
		return servedStore{}, err
	}
	store, err := pebblestore.Open(dir, pebblestore.Options{MinFree: cfg.MinFree, Logger: log})
	if err != nil {
		return servedStore{}, err
	}
	if store.Created() {
		log.Info("created a new, empty store", "directory", dir)
	}
	return servedStore{store: store, name: dir, owned: true}, nil
}

// dataDir returns an absolute path, since a program may change its working directory.
func dataDir(named string) (string, error) {
	if named == "" {
		return datadir.Find()
	}
	return filepath.Abs(named)
}
