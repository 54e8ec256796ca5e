package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// A history is what a repository's commits say of the changes that a snapshot holds.
type history struct {
	tree *workTree
	// bases are the commits that lack those changes. One is the snapshot's HEAD, which lacks the
	// uncommitted changes. The other is the merge base of that commit and the present HEAD. bases
	// is empty if the repository does not have the snapshot's HEAD.
	bases []commitFiles
	// moved has the files of the present HEAD. It is nil if HEAD has not moved since the snapshot.
	moved commitFiles
}

// commitFiles are a commit's files and symlinks, by their paths in the work tree.
type commitFiles map[string]*gitBlob

type gitBlob struct {
	id         string
	executable bool
}

func readHistory(ctx context.Context, was head, now *repo) (*history, error) {
	h := &history{tree: now.tree}
	bases, err := baseCommits(ctx, was.commit, now)
	if err != nil {
		return nil, err
	}
	for _, commit := range bases {
		files, err := now.filesAt(ctx, commit)
		if err != nil {
			return nil, err
		}
		h.bases = append(h.bases, files)
	}
	if was.commit != now.head.commit {
		h.moved, err = now.filesAt(ctx, now.head.commit)
	}
	return h, err
}

func baseCommits(ctx context.Context, was string, now *repo) ([]string, error) {
	if was == "" || was == now.head.commit {
		return []string{was}, nil
	}
	known, err := now.tree.lookUp(ctx, "", "rev-parse", "--quiet", "--verify", was+"^{commit}")
	if known == "" || now.head.commit == "" {
		return nil, err
	}
	shared, err := now.tree.lookUp(ctx, "", "merge-base", was, now.head.commit)
	if shared == was {
		return []string{was}, err
	}
	return []string{was, shared}, err
}

// filesAt lists the directory's files in a commit. The commit "" has none.
func (r *repo) filesAt(ctx context.Context, commit string) (commitFiles, error) {
	files := commitFiles{}
	if commit == "" {
		return files, nil
	}
	out, err := r.tree.run(ctx, "ls-tree", "-r", "-z", commit, "--", cmp.Or(r.prefix, "."))
	for _, record := range records(out) {
		about, path, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(about); len(fields) == 3 && fields[1] == "blob" {
			files[path] = &gitBlob{id: fields[2], executable: fields[0] == "100755"}
		}
	}
	return files, err
}

// isReverted reports whether the saved version of a path has a change that the present version has
// lost.
func (h *history) isReverted(ctx context.Context, path string, saved, present *version) bool {
	checkedOut := h.moved != nil && h.moved[path].holds(present)
	if len(h.bases) == 0 { // Nothing shows that this checkout has the work.
		return checkedOut && !h.moved[path].holds(saved)
	}
	for _, files := range h.bases {
		base := files[path]
		switch {
		case base.holds(saved):
			// The content was never changed, so only a change of mode can have been lost.
			isBackAtBase := base != nil && base.holds(present) && base.executable == present.executable
			if isBackAtBase && base.executable != saved.executable {
				return true
			}
		case base.holds(present):
			return true
		case checkedOut && base != nil && present != nil:
			// Another commit has changed the file too, with the snapshot's change or without it.
			if saved == nil {
				return true
			}
			before, err := h.tree.run(ctx, "cat-file", "blob", base.id)
			if err != nil || lacksEdit([]byte(before), saved.content, present.content) { // A partial clone may not have the blob.
				return true
			}
		}
	}
	return false
}

// holds reports whether a blob has a version's content, whichever line endings git checked it out
// with. A nil blob holds only a nil version, which stands for an absent file.
func (b *gitBlob) holds(v *version) bool {
	if b == nil || v == nil {
		return b == nil && v == nil
	}
	return b.isHashOf(v.content) || b.isHashOf(bytes.ReplaceAll(v.content, []byte("\r\n"), []byte("\n")))
}

// isHashOf reports whether the blob's ID is the hash of content. It does not ask git, which would
// run the repository's filters on the content.
func (b *gitBlob) isHashOf(content []byte) bool {
	hash := sha1.New()
	if len(b.id) == hex.EncodedLen(sha256.Size) {
		hash = sha256.New()
	}
	hash.Write(fmt.Appendf(nil, "blob %d\x00", len(content)))
	hash.Write(content)
	return hex.EncodeToString(hash.Sum(nil)) == b.id
}

// lacksEdit reports whether present has nothing of the edit that turned before into after. That is
// so if it has none of the lines that the edit added, and still has those that the edit removed.
func lacksEdit(before, after, present []byte) bool {
	type counts struct{ before, after, present int }
	lines := map[string]*counts{}
	of := func(line []byte) *counts {
		key := string(bytes.TrimRight(line, "\r\n"))
		if lines[key] == nil {
			lines[key] = &counts{}
		}
		return lines[key]
	}
	for line := range bytes.Lines(before) {
		of(line).before++
	}
	for line := range bytes.Lines(after) {
		of(line).after++
	}
	for line := range bytes.Lines(present) {
		of(line).present++
	}
	edited := false
	for _, n := range lines {
		// A line that both sides have, such as a blank one, says nothing of whose edit it is.
		added := n.before == 0 && n.after > 0
		removed := n.before > 0 && n.after == 0
		if added && n.present > 0 || removed && n.present == 0 {
			return false
		}
		edited = edited || added || removed
	}
	if edited {
		return true
	}
	for _, n := range lines {
		if n.before != n.after && n.present == n.before {
			return true
		}
	}
	return false
}
