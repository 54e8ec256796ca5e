package datadir

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxWitnesses bounds the files of one user. When there are more, half of them go.
const maxWitnesses = 1000

// A Witness is a small file outside a data directory that says how far the store in it has got.
// An older copy of the directory is consistent in itself, so only a file outside it can show that it is old.
//
// The file is named for the store and the directory's real path, so it says nothing of another
// store at that path, or of this store elsewhere. It is never synced: after a power loss it may be
// behind the store, which does no harm. It holds:
//
//	progress:8 crc32:4 path
type Witness struct {
	dir, path string

	mu       sync.Mutex
	file     *os.File
	progress uint64
}

const witnessHeader = 12

// FindWitness returns the witness of a store in a directory. Its file may not exist yet.
func FindWitness(dir string, store []byte) (*Witness, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	home, err := witnessHome(dir)
	if err != nil {
		return nil, err
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%x %s", store, dir))
	w := &Witness{dir: dir, path: filepath.Join(home, hex.EncodeToString(name[:16]))}
	w.progress, _ = readWitness(w.path)
	return w, nil
}

// witnessHome returns the directory for the witness of dir, which it creates if need be.
// The witness of a temporary directory is temporary too, so tests leave nothing in the user's home.
func witnessHome(dir string) (string, error) {
	for _, temporary := range []string{"/tmp", os.TempDir()} {
		root, err := filepath.EvalSymlinks(temporary)
		if err == nil && strings.HasPrefix(dir, root+string(filepath.Separator)) {
			return ownDirectory(filepath.Join(root, "stepkeep-witnesses-"+strconv.Itoa(os.Geteuid())))
		}
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		info, err := os.Stat(home)
		if err != nil || !isOwn(info) {
			return "", fmt.Errorf("this user has no home directory at %q", home)
		}
		state = filepath.Join(home, ".local", "state")
	}
	return ownDirectory(filepath.Join(state, "stepkeep", "witnesses"))
}

// ownDirectory creates a directory, and refuses one that another user has put in its place.
func ownDirectory(path string) (string, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	info, err := os.Lstat(path)
	if err == nil && !isOwn(info) {
		return "", fmt.Errorf("%q belongs to another user", path)
	}
	return path, err
}

// readWitness returns nothing for a file that is missing or damaged.
func readWitness(path string) (progress uint64, dir string) {
	content, _ := os.ReadFile(path) // A file that could not be read is too short.
	if len(content) < witnessHeader || binary.BigEndian.Uint32(content[8:]) != crc32.ChecksumIEEE(content[:8]) {
		return 0, ""
	}
	return binary.BigEndian.Uint64(content), string(content[witnessHeader:])
}

// Progress returns how far the store is known to have got.
func (w *Witness) Progress() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.progress
}

// Advance records progress that is durable in the store. The write reaches only the page cache.
func (w *Witness) Advance(progress uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil && progress <= w.progress {
		return nil
	}
	if w.file == nil {
		file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE, privateMode)
		if err != nil {
			return err
		}
		w.file = file
		defer pruneWitnesses(filepath.Dir(w.path))
	}
	w.progress = max(w.progress, progress)
	content := binary.BigEndian.AppendUint64(nil, w.progress)
	content = binary.BigEndian.AppendUint32(content, crc32.ChecksumIEEE(content))
	_, err := w.file.WriteAt(append(content, w.dir...), 0)
	return err
}

// Close leaves the file for the next process.
func (w *Witness) Close() {
	if w.file != nil {
		_ = w.file.Close() // The store is durable without it.
	}
}

// pruneWitnesses removes first the witnesses whose directories are gone, and then those that
// were written longest ago. Whatever it fails to remove, a later call will.
func pruneWitnesses(home string) {
	entries, _ := os.ReadDir(home)
	if len(entries) <= maxWitnesses {
		return
	}
	// A witness whose directory is gone gets no time here, and so is sorted first.
	written := map[string]time.Time{}
	for _, entry := range entries {
		_, dir := readWitness(filepath.Join(home, entry.Name()))
		info, err := entry.Info()
		if err == nil && (dir == "" || exists(dir)) {
			written[entry.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return written[a.Name()].Compare(written[b.Name()]) })
	for _, entry := range entries[:len(entries)-maxWitnesses/2] {
		_ = os.Remove(filepath.Join(home, entry.Name()))
	}
}
