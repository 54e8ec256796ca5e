package workspace

import "fmt"

// A Change is one thing that a restore does, or declines to do.
type Change struct {
	// Path is relative to the directory, with forward slashes. It may have any bytes that a file's
	// name can, so quote it before it goes to a terminal.
	Path string
	Kind ChangeKind
	// Reason says why a path is left alone. It is empty for the other kinds.
	Reason string
	// Command is set if the path is a .git whose HEAD has moved since the snapshot. It is a shell
	// command that moves HEAD back, and changes no working file.
	Command string
}

// String describes the change in one line that is safe for a terminal or a log.
func (c Change) String() string {
	text := fmt.Sprintf("%v %q", c.Kind, c.Path)
	if c.Reason != "" {
		text += ": " + c.Reason
	}
	if c.Command != "" {
		text += "; take it back with: " + c.Command
	}
	return text
}

// A ChangeKind says what happens to a path.
type ChangeKind int

// The kinds of change.
const (
	// Create makes a path that is absent.
	Create ChangeKind = iota + 1
	// Modify gives a path other content, another mode or another type.
	Modify
	// Remove deletes a path that the snapshot does not have.
	Remove
	// Leave keeps a path as it is, although it may differ from the snapshot.
	Leave
)

// String returns "create", "modify", "remove" or "leave".
func (k ChangeKind) String() string {
	switch k {
	case Create:
		return "create"
	case Modify:
		return "modify"
	case Remove:
		return "remove"
	case Leave:
		return "leave"
	}
	return fmt.Sprintf("ChangeKind(%d)", int(k))
}
