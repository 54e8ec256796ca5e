package workspace

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/git-pkgs/gitignore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	ignoredByDefault = ".env\n.env.*\n"
	maxIgnoreFile    = 1 << 20
)

// ignoreNames are the files that hold rules. Any rule in a later one beats all those in an earlier one.
var ignoreNames = [...]string{".gitignore", ".stepkeepignore"}

// ignoreFiles is the text of one directory's ignoreNames. A snapshot holds it
// apart from the files, which may themselves be ignored.
type ignoreFiles [len(ignoreNames)]string

// readIgnoreFiles reads those in a directory's listing. Like git, it passes over a symlink.
func readIgnoreFiles(dir *os.Root, listing []fs.FileInfo) (files ignoreFiles, err error) {
	for _, info := range listing {
		i := slices.Index(ignoreNames[:], info.Name())
		if i < 0 || !info.Mode().IsRegular() {
			continue
		}
		if info.Size() > maxIgnoreFile {
			return files, fmt.Errorf("its %s is %d bytes, over the limit of %d", info.Name(), info.Size(), maxIgnoreFile)
		}
		err := readFile(dir, info.Name(), statusOf(info), func(f *os.File) error {
			// Windows programs begin with a BOM, and some write UTF-16.
			text, err := io.ReadAll(transform.NewReader(io.LimitReader(f, maxIgnoreFile), unicode.BOMOverride(transform.Nop)))
			files[i] = string(text)
			return err
		})
		if err != nil {
			return files, fmt.Errorf("its %s: %w", info.Name(), cause(err))
		}
	}
	return files, nil
}

// rules are the ignore rules that hold in a directory.
type rules struct {
	outer *rules
	path  string
	files ignoreFiles

	once    sync.Once
	matcher *gitignore.Matcher
}

// with returns the rules for a directory at or below r's.
func (r *rules) with(path string, files ignoreFiles) *rules {
	if r != nil && files == (ignoreFiles{}) {
		return r
	}
	return &rules{outer: r, path: path, files: files}
}

func (r *rules) exclude(path string, isDir bool) bool {
	r.once.Do(func() {
		r.matcher = gitignore.New("")
		r.matcher.AddPatterns([]byte(ignoredByDefault), "")
		for i := range ignoreNames {
			r.addTo(r.matcher, i)
		}
	})
	return r.matcher.MatchPath(path, isDir)
}

// addTo adds the outermost file first, since the last rule that matches wins.
func (r *rules) addTo(matcher *gitignore.Matcher, i int) {
	if r != nil {
		r.outer.addTo(matcher, i)
		matcher.AddPatterns([]byte(r.files[i]), r.path)
	}
}
