package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// writers is how many files are written at once. Most of the time goes to
// their syncs, which the file system can then group.
const writers = 8

// An applier carries out a plan. It can be killed between any two writes:
//
//  1. A path holds its old content, its new content or, between two types, nothing.
//  2. A path is removed or replaced only just after it is seen to hold what the
//     undo snapshot holds.
//  3. The marker is durable before the first change, and is removed only once
//     the last is durable.
type applier struct {
	*plan
	undo    *pb.BlobRef // nil if the only work is to clean up after a restore that was cut off
	content source
	fault   func(op, path string) error
	root    *os.Root
}

func (a *applier) apply(ctx context.Context, dir string) (err error) {
	if err := makeRoot(dir, a.present.root.mode); err != nil {
		return err
	}
	if a.undo == nil && len(a.markers) == 0 && len(a.temporaries) == 0 {
		return nil
	}
	a.root, err = openRoot(dir)
	if err != nil {
		return err
	}
	defer a.root.Close()
	err = a.change(ctx)
	if err != nil {
		for _, d := range append(a.unlocks, dirMode{"", a.present.root.mode}) {
			_ = a.setMode(d) // Lock the directories again. The first error is the one to report.
		}
	}
	return err
}

// change makes the plan's writes, in the order that the invariants above require.
func (a *applier) change(ctx context.Context) error {
	if err := a.unlock(dirMode{"", a.present.root.mode}); err != nil {
		return err
	}
	if a.undo != nil && a.firstUndo == nil {
		if err := a.mark(); err != nil {
			return err
		}
	}
	if err := inOrder(ctx, a.unlocks, a.unlock); err != nil {
		return err
	}
	if err := inOrder(ctx, a.temporaries, a.discard); err != nil {
		return err
	}
	if err := inOrder(ctx, a.removals, a.remove); err != nil {
		return err
	}
	if err := inOrder(ctx, a.mkdirs, a.mkdir); err != nil {
		return err
	}
	err := inParallel(ctx, writers, byPart(a.writes, firstPart), func(ctx context.Context, writes []edit) error {
		content := a.content
		return inOrder(ctx, writes, func(e edit) error { return a.write(ctx, e, &content) })
	})
	if err != nil {
		return err
	}
	if err := inOrder(ctx, a.seals, a.seal); err != nil {
		return err
	}
	if err := a.sync(a.root, ""); err != nil {
		return failure("sync", "", err)
	}
	if err := inOrder(ctx, a.markers, a.discard); err != nil {
		return err
	}
	return a.seal(dirMode{"", a.ownMode("", a.present.root)})
}

// inOrder calls fn for each job in turn, until one fails or ctx is done.
func inOrder[Job any](ctx context.Context, jobs []Job, fn func(Job) error) error {
	for _, job := range jobs {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := fn(job); err != nil {
			return err
		}
	}
	return nil
}

func firstPart(e edit) *pb.BlobRef {
	if len(e.want.pieces) == 0 {
		return nil
	}
	return e.want.pieces[0].part
}

// do makes one write to the workspace. Tests inject their faults here.
func (a *applier) do(op, path string, write func() error) error {
	if a.fault != nil {
		if err := a.fault(op, path); err != nil {
			return err
		}
	}
	return write()
}

// at makes one write to the entry at path.
func (a *applier) at(op, path string, write func(dir *os.Root, name string) error) error {
	parent, name := split(path)
	return failure(op, path, a.do(op, path, func() error {
		return within(a.root, parent, func(dir *os.Root) error { return write(dir, name) })
	}))
}

// mark creates the restore's marker, and makes it durable.
func (a *applier) mark() error {
	name := markerName(a.undo)
	if slices.Contains(a.markers, name) {
		return nil
	}
	a.markers = append(a.markers, name)
	return failure("write to", "", a.do("mark", name, func() error {
		f, err := a.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			err = f.Close()
		}
		if err == nil {
			err = a.sync(a.root, "")
		}
		return err
	}))
}

// discard removes one of a restore's own files.
func (a *applier) discard(path string) error { return a.at("remove", path, (*os.Root).Remove) }

func (a *applier) remove(e edit) error {
	return a.at("remove", e.path, func(dir *os.Root, name string) error {
		if err := stillHolds(dir, name, e.have); err != nil {
			return err
		}
		return dir.Remove(name) // This fails if a directory has gained an entry.
	})
}

func (a *applier) mkdir(path string) error {
	return a.at("create", path, func(dir *os.Root, name string) error { return dir.Mkdir(name, ownerAll) })
}

// write replaces a file or a symlink. Even a change of mode makes a new file,
// since the old one may have hard links elsewhere.
func (a *applier) write(ctx context.Context, e edit, content *source) error {
	return a.at("write", e.path, func(dir *os.Root, name string) (err error) {
		temporary := newTemporary()
		if e.want.is(symlink) {
			err = dir.Symlink(e.want.link, temporary)
		} else {
			err = a.fill(ctx, dir, temporary, e, content)
		}
		if err == nil {
			err = a.do("rename", e.path, func() error {
				if err := stillHolds(dir, name, e.have); err != nil {
					return err
				}
				return dir.Rename(temporary, name)
			})
		}
		if err != nil { // If this fails too, the next restore removes the temporary.
			_ = a.do("discard", e.path, func() error { return dir.Remove(temporary) })
		}
		return err
	})
}

// fill creates a temporary file with the content and the mode that an edit wants, and syncs it.
func (a *applier) fill(ctx context.Context, dir *os.Root, temporary string, e edit, content *source) error {
	f, err := dir.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = inOrder(ctx, e.want.pieces, func(p piece) error {
		data, err := content.read(ctx, &p)
		if err != nil {
			return err
		}
		return a.do("fill", e.path, func() error {
			_, err := f.Write(data)
			return err
		})
	})
	if err == nil {
		err = f.Chmod(e.want.mode)
	}
	if err == nil {
		err = a.do("sync", e.path, f.Sync)
	}
	return errors.Join(err, f.Close())
}

// stillHolds returns errChanged unless an entry is as it was saved. If saved is nil, the entry must
// be absent. It reads a file's bytes, since a stamp can miss a write.
func stillHolds(dir *os.Root, name string, saved *node) error {
	info, err := dir.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && saved == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return errChanged
	case err != nil:
		return err
	case saved.is(directory) && info.IsDir():
		return nil
	case saved.is(symlink):
		if link, err := dir.Readlink(name); err == nil && link == saved.link {
			return nil
		}
	case saved.is(file) && info.Mode().IsRegular() && info.Size() == saved.size && info.Mode().Perm() == saved.mode:
		seen := statusOf(info)
		seen.ctime = 0 // The ctime changes when another writer replaces a hard link to this file.
		if saved.size > 0 {
			if err := readFile(dir, name, seen, func(f *os.File) error { return compare(f, saved) }); err != nil {
				return err
			}
		}
		if info, err := dir.Lstat(name); err == nil && seen.describes(info) {
			return nil
		}
	}
	return errChanged
}

func compare(f io.Reader, saved *node) error {
	buffer := make([]byte, min(saved.size, pieceSize))
	for _, p := range saved.pieces {
		data := buffer[:p.size]
		_, err := io.ReadFull(f, data)
		if err != nil {
			return err
		}
		if sha256.Sum256(data) != p.sum {
			return errChanged
		}
	}
	return nil
}

// unlock lets the owner write to a directory.
func (a *applier) unlock(d dirMode) error { return a.setMode(dirMode{d.path, d.mode | ownerAll}) }

func (a *applier) setMode(d dirMode) error {
	return failure("change the mode of", d.path, within(a.root, d.path, func(dir *os.Root) error { return a.chmod(dir, d) }))
}

// chmod sets a directory's permissions. It keeps the setgid and sticky bits, which a snapshot does
// not hold.
func (a *applier) chmod(dir *os.Root, d dirMode) error {
	info, err := dir.Stat(".")
	if err != nil || info.Mode().Perm() == d.mode {
		return err
	}
	return a.do("chmod", d.path, func() error { return dir.Chmod(".", info.Mode()&^fs.ModePerm|d.mode) })
}

// seal gives a directory its final mode, and makes that mode and its entries durable.
func (a *applier) seal(d dirMode) error {
	return failure("finish the directory", d.path, within(a.root, d.path, func(dir *os.Root) error {
		if err := a.chmod(dir, d); err != nil {
			return err
		}
		return a.sync(dir, d.path)
	}))
}

func (a *applier) sync(dir *os.Root, path string) error {
	return a.do("sync", path, func() error { return syncDir(dir.Open(".")) })
}

func syncDir(f *os.File, err error) error {
	if err != nil {
		return err
	}
	defer f.Close()
	if runtime.GOOS == "windows" { // Windows cannot sync a directory.
		return nil
	}
	return f.Sync()
}

// makeRoot creates dir if it is absent, and syncs each directory that gains an entry.
func makeRoot(dir string, mode fs.FileMode) error {
	parent := filepath.Dir(filepath.Clean(dir))
	_, err := os.Stat(dir)
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeRoot(parent, fs.ModePerm); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil {
		return failure("create", dir, err)
	}
	return syncDir(os.Open(parent))
}
