package workspace

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A path within the workspace has forward slashes. The workspace's own is "".

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func components(path string) iter.Seq[string] {
	return strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' })
}

// isGit reports whether a name is ".git". It ignores case, as some file systems do.
func isGit(name string) bool { return strings.EqualFold(name, ".git") }

// A restore makes two kinds of file for itself. A temporary holds content until
// it is renamed into place. A marker is an empty file in the workspace's root that
// names the restore's undo snapshot, and is there until the restore is complete.
const scratchPrefix = ".stepkeep-restore-"

var scratchName = regexp.MustCompile(`^` + regexp.QuoteMeta(scratchPrefix) + `(?:[0-9a-f]{32}|([0-9a-f]{64})-([0-9]{1,10}))$`)

func isScratch(name string) bool {
	return strings.HasPrefix(name, scratchPrefix) && scratchName.MatchString(name)
}

func newTemporary() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return scratchPrefix + hex.EncodeToString(id[:])
}

func markerName(undo *pb.BlobRef) string {
	return fmt.Sprintf("%s%x-%d", scratchPrefix, undo.GetSha256(), undo.GetSize())
}

// parseMarker returns the snapshot that a marker names, or nil for any other name.
func parseMarker(name string) *pb.BlobRef {
	match := scratchName.FindStringSubmatch(name)
	if match == nil || match[1] == "" {
		return nil
	}
	sum, _ := hex.DecodeString(match[1]) // The expression has checked the digest and the size.
	size, _ := strconv.ParseUint(match[2], 10, 64)
	return &pb.BlobRef{Sha256: sum, Size: size}
}

var errChanged = errors.New("something else changed it meanwhile, so it was left as it is; try again")

// failure wraps an error with the operation and the quoted path, in place of the name that package
// os gave.
func failure(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if path == "" {
		path = "."
	}
	return fmt.Errorf("%s %q: %w", op, path, cause(err))
}

func cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

// asDirectory is a suffix that makes opening a path fail unless it is a directory. Without it,
// opening a FIFO would block.
const asDirectory = "/."

func openRoot(dir string) (*os.Root, error) {
	if dir == "" {
		return nil, errors.New("no directory was given")
	}
	root, err := os.OpenRoot(dir + asDirectory)
	return root, cause(err)
}

// enter opens the subdirectory that Lstat described. An os.Root follows symlinks
// that stay inside it, so what was opened is compared with what was seen.
func enter(parent *os.Root, seen fs.FileInfo) (*os.Root, error) {
	if !seen.IsDir() {
		return nil, errChanged
	}
	dir, err := parent.OpenRoot(seen.Name() + asDirectory)
	if err != nil {
		return nil, orChanged(err, parent, seen.Name(), fs.ModeDir)
	}
	opened, err := dir.Stat(".")
	if err == nil && !os.SameFile(seen, opened) {
		err = errChanged
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// within calls fn with the directory at path, which it reaches through no symlink.
func within(dir *os.Root, path string, fn func(*os.Root) error) error {
	if path == "" {
		return fn(dir)
	}
	name, rest, _ := strings.Cut(path, "/")
	seen, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	next, err := enter(dir, seen)
	if err != nil {
		return err
	}
	defer next.Close()
	return within(next, rest, fn)
}

// readFile calls fn with the regular file that Lstat described. It returns
// errChanged if the path leads elsewhere, or the file is written to meanwhile.
func readFile(dir *os.Root, path string, seen status, fn func(*os.File) error) error {
	f, err := dir.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return orChanged(err, dir, path, 0)
	}
	defer f.Close()
	check := func() error {
		info, err := f.Stat()
		if err == nil && !seen.describes(info) {
			return errChanged
		}
		return err
	}
	if err := check(); err != nil {
		return err
	}
	err = fn(f)
	if changed := check(); changed != nil {
		return changed
	}
	return err
}

// orChanged returns errChanged if path is no longer of the type that it was, and otherwise err.
func orChanged(err error, dir *os.Root, path string, was fs.FileMode) error {
	if errors.Is(err, fs.ErrPermission) {
		return err
	}
	now, statErr := dir.Lstat(path)
	if statErr != nil || now.Mode().Type() != was || errors.Is(err, fs.ErrNotExist) {
		return errChanged
	}
	return err
}

func names(dir *os.Root, n int) ([]string, error) {
	f, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(n)
}
