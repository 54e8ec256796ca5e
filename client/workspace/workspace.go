// Package workspace takes incremental snapshots of a directory, and restores
// them without losing a byte. It must not import package client.
package workspace

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Store holds one workflow's blobs. It must be safe for concurrent use.
type Store interface {
	Put(ctx context.Context, data []byte) (*pb.BlobRef, error)
	Get(ctx context.Context, ref *pb.BlobRef) ([]byte, error)
}

type caps struct{ file, tree int64 }

// An Option sets a cap.
type Option func(*caps)

// MaxFileSize sets the size in bytes above which a file is left alone.
func MaxFileSize(n int64) Option { return func(c *caps) { c.file = n } }

// MaxSize sets the total size in bytes above which a directory is refused.
func MaxSize(n int64) Option { return func(c *caps) { c.tree = n } }

// A Dir is a directory and the store that holds its snapshots.
type Dir struct{}

// Open returns the Dir at dir. It does no IO.
func Open(store Store, dir string, opts ...Option) *Dir { return &Dir{} }

// Snapshot saves the directory.
func (d *Dir) Snapshot(ctx context.Context, base *pb.BlobRef) (*pb.BlobRef, error) {
	return nil, errors.ErrUnsupported
}

// Plan lists what Restore would do.
func (d *Dir) Plan(ctx context.Context, target *pb.BlobRef) ([]Change, error) {
	return nil, errors.ErrUnsupported
}

// Restore makes the directory match target.
func (d *Dir) Restore(ctx context.Context, target *pb.BlobRef, saved func(undo *pb.BlobRef) error) error {
	return errors.ErrUnsupported
}

// Missing reports whether the directory is absent, or empty although snapshot is not.
func (d *Dir) Missing(ctx context.Context, snapshot *pb.BlobRef) (bool, error) {
	return false, errors.ErrUnsupported
}
