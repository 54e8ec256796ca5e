package pebblestore

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
)

// An orderedFS syncs the directory before a marker file is created or removed.
//
// A marker names the current manifest. Pebble creates the manifest, creates its
// marker and removes the old marker with no sync between them, and a power loss
// that kept a later change without an earlier one would leave a store that cannot be opened.
type orderedFS struct{ vfs.FS }

func (o orderedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := o.order(name); err != nil {
		return nil, err
	}
	return o.FS.Create(name, category)
}

func (o orderedFS) Remove(name string) error {
	if err := o.order(name); err != nil {
		return err
	}
	return o.FS.Remove(name)
}

func (o orderedFS) Unwrap() vfs.FS { return o.FS }

func (o orderedFS) order(name string) error {
	if !strings.HasPrefix(o.PathBase(name), "marker.") {
		return nil
	}
	return datadir.Sync(o.FS, o.PathDir(name))
}
