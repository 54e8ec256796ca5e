package workspace

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Earlier has the snapshots that were taken before the one that [Dir.Lost] is asked about.
type Earlier struct {
	// Baseline is a snapshot from before any work, or nil. What it shares with the later snapshot
	// was there already, and does not count as a change.
	Baseline *pb.BlobRef
	Others   []*pb.BlobRef
}

// Lost lists the paths at which a change that the snapshot holds has been reverted. Such a path is
// again as an earlier snapshot has it, or as git had it before the change. A path that has only
// been edited further is not lost.
func (d *Dir) Lost(ctx context.Context, snapshot *pb.BlobRef, earlier Earlier) (lost []string, err error) {
	defer d.explain("compare", &err)
	p, err := d.planRestore(ctx, snapshot, nil)
	if err != nil && (p == nil || !errors.Is(err, errChanged)) { // A file that is being written is not lost.
		return nil, err
	}
	differences := p.differences()
	if len(differences) == 0 {
		return nil, nil
	}
	root, err := openRoot(d.path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	search := lossSearch{plan: p, root: root, saved: source{store: d.store}, histories: map[*repo]*history{}}
	// An earlier snapshot that is damaged only leaves less evidence.
	search.baseline = d.loadOrNil(ctx, earlier.Baseline)
	for _, ref := range append([]*pb.BlobRef{earlier.Baseline}, earlier.Others...) {
		if m := d.loadOrNil(ctx, ref); m != nil {
			search.earlier = append(search.earlier, m)
		}
	}
	for _, change := range differences {
		if change.Kind == Leave {
			continue
		}
		gone, err := search.isReverted(ctx, change.Path)
		if err != nil {
			return nil, failure("check", change.Path, err)
		}
		if gone {
			lost = append(lost, change.Path)
		}
	}
	return lost, nil
}

// A lossSearch is one call of Lost.
type lossSearch struct {
	*plan
	root      *os.Root
	saved     source
	baseline  *manifest
	earlier   []*manifest
	histories map[*repo]*history
}

// isReverted reports whether a path that differs from the snapshot has lost the snapshot's change.
func (s *lossSearch) isReverted(ctx context.Context, path string) (bool, error) {
	have := s.present.root.find(path)
	want := s.target.root.find(path)
	if s.baseline != nil && alike(s.baseline.root.find(path), want) {
		return false, nil
	}
	if slices.ContainsFunc(s.earlier, func(m *manifest) bool { return alike(m.root.find(path), have) }) {
		return true, nil
	}
	was, now, inRepo := s.reposOf(path)
	if was == nil || now == nil || was.head == (head{}) || now.head == (head{}) {
		return false, nil
	}
	if s.histories[now] == nil {
		h, err := readHistory(ctx, was.head, now)
		if err != nil {
			return false, err
		}
		s.histories[now] = h
	}
	saved, err := versionOf(want, func() ([]byte, error) { return s.readSaved(ctx, want) })
	if err != nil {
		return false, err
	}
	present, err := versionOf(have, func() ([]byte, error) { return s.readPresent(path) })
	if err != nil {
		return false, err
	}
	return s.histories[now].isReverted(ctx, inRepo, saved, present), nil
}

// reposOf returns the innermost work tree that a path was in, the work tree that is there now, and
// the path within that one.
func (s *lossSearch) reposOf(path string) (was, now *repo, inRepo string) {
	for dir := path; dir != ""; {
		dir, _ = split(dir)
		want := s.target.root.find(dir)
		have := s.present.root.find(dir)
		if want == nil || want.repo == nil {
			continue
		}
		if have == nil || have.repo == nil {
			break
		}
		return want.repo, have.repo, join(have.repo.prefix, strings.TrimPrefix(path, dir+"/"))
	}
	return nil, nil, ""
}

func (s *lossSearch) readSaved(ctx context.Context, n *node) ([]byte, error) {
	var content bytes.Buffer
	for i := range n.pieces {
		data, err := s.saved.read(ctx, &n.pieces[i])
		if err != nil {
			return nil, err
		}
		content.Write(data)
	}
	return content.Bytes(), nil
}

func (s *lossSearch) readPresent(path string) (content []byte, err error) {
	info, err := s.root.Lstat(path)
	if err != nil {
		return nil, err
	}
	err = readFile(s.root, path, statusOf(info), func(f *os.File) (err error) {
		content, err = io.ReadAll(io.LimitReader(f, s.target.caps.file))
		return err
	})
	return content, err
}

// A version is the content of a file, or a symlink's target. It is nil for a path that is absent.
type version struct {
	content    []byte
	executable bool
}

func versionOf(n *node, read func() ([]byte, error)) (*version, error) {
	switch {
	case n.is(symlink):
		return &version{content: []byte(n.link)}, nil
	case n.is(file):
		content, err := read()
		return &version{content, n.executable()}, err
	}
	return nil, nil
}
