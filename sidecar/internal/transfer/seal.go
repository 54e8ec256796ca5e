package transfer

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/stepkeep/stepkeep/internal/location"
)

// A stage is how far a move, a restore or a salvage has got with one place.
type stage string

const (
	unsealed stage = ""
	// The stages of a source. Only from moved can a destination have been served.
	leaving stage = "leaving"
	moved   stage = "moved"
	// The stages of a destination. Once filled, it is whole, verified and durable.
	filling stage = "filling"
	filled  stage = "filled"
	// salvaging is a store that has lost writes, and does not yet say so itself.
	salvaging stage = "salvaging"
	// foreign is a seal that this release did not write.
	foreign stage = "foreign"
)

// A seal keeps sidecars out of a place. It is stored as a line for people, which a
// sidecar shows as it refuses to start, and then a line of JSON.
type seal struct {
	Stage stage `json:"stage"`
	// Move is the same in the two seals of one move, and in no other.
	Move string `json:"move,omitempty"`
	// Other names the other place of a move.
	Other string `json:"other,omitempty"`

	text string
}

func newSeal(at stage, move, other string) seal {
	s := seal{Stage: at, Move: move, Other: other}
	const again = "let it finish, or run the same stepkeep migrate again"
	var reason string
	switch {
	case move == "":
		reason = "a restore into it is under way or was cut off; let it finish, or run it again"
	case at == leaving:
		reason = fmt.Sprintf("a move of its journal to %q is under way or was cut off; %s", other, again)
	case at == moved:
		reason = fmt.Sprintf("its journal has moved to %q; serve that instead", other)
	default:
		reason = fmt.Sprintf("a move into it from %q is under way, has failed or was cut off; %s", other, again)
	}
	return s.because(reason)
}

func salvageSeal(where string) seal {
	return seal{Stage: salvaging}.because("a salvage of it is under way or was cut off; let it finish, or run again: " +
		location.SalvageCommand(where))
}

func (s seal) because(reason string) seal {
	fields, _ := json.Marshal(s) // Strings always encode.
	s.text = fmt.Sprintf("%s\n%s\n", reason, fields)
	return s
}

func parseSeal(text string) seal {
	if location.IsLostSeal(text) {
		return seal{Stage: salvaging, text: text}
	}
	s := seal{text: text}
	if _, fields, _ := strings.Cut(text, "\n"); text != "" && (json.Unmarshal([]byte(fields), &s) != nil || s.Stage == unsealed) {
		s.Stage = foreign
	}
	return s
}

func (s seal) reason() string {
	reason, _, _ := strings.Cut(s.text, "\n")
	return reason
}
