package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pgstore"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// A database is the [place] of a schema.
type database struct {
	*pgstore.Store
	schema string
}

func openDatabase(ctx context.Context, where string, create bool) (place, error) {
	where, err := location.URL(where)
	if err != nil {
		return nil, err
	}
	// The error of a call says all that the store would log.
	store, err := pgstore.Open(ctx, where, pgstore.Options{Logger: slog.New(slog.DiscardHandler), Exclusive: true, MustExist: !create})
	if errors.Is(err, pgstore.ErrNoStore) {
		return nil, errNoJournal
	}
	if err != nil {
		return nil, err
	}
	_, query, _ := strings.Cut(where, "?")
	parameters, _ := url.ParseQuery(query) // The store has parsed it already.
	return database{store, cmp.Or(parameters.Get("schema"), "stepkeep")}, nil
}

func (d database) vacant(ctx context.Context) (bool, error) {
	n, err := logs.Count(ctx, d.Store, 1)
	return n == 0, err
}

func (d database) read(f func(journal.Store) error) error  { return f(d.Store) }
func (d database) write(f func(journal.Store) error) error { return f(d.Store) }

// assess takes the operator's word, since a database that no sidecar saw go back looks whole.
func (d database) assess() (loss, error) { return loss{found: true}, nil }

func (d database) amend(ctx context.Context, seal string, f func(journal.Store) error) error {
	if err := d.NewEpoch(ctx, seal); err != nil {
		return err
	}
	return f(d.Store)
}

func (d database) remedies() (unseal, vacate string) {
	return fmt.Sprintf("UPDATE %q.store SET seal = ''", d.schema), fmt.Sprintf("DROP SCHEMA %q CASCADE", d.schema)
}
