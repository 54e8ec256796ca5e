package address

import (
	"slices"
	"strings"
)

// FailoverKey is the metadata by which an Attach stream says, with "true", that its
// client has several addresses.
const FailoverKey = "stepkeep-failover"

// StoreKey is the metadata in which a sidecar gives the ID of its store, at the start of an
// Attach stream, and in which a call names the store that it is meant for.
const StoreKey = "stepkeep-store"

// A Sidecar is one address that a client dials.
type Sidecar struct {
	Text            string // as it was written
	Network, Target string // for package net
	TLS             bool   // whether it starts with tls://
}

// ParseList reads addresses with commas between them, and drops those that it has seen.
// Every address has a colon, so what follows a unix path and has none is more of that path.
func ParseList(list string) ([]Sidecar, error) {
	var texts []string
	inPath := false
	for part := range strings.SplitSeq(list, ",") {
		switch text := strings.TrimSpace(part); {
		case text == "":
			inPath = false
		case inPath && !strings.Contains(text, ":"):
			texts[len(texts)-1] += "," + part
		default:
			texts, inPath = append(texts, part), strings.HasPrefix(text, "unix:")
		}
	}
	if texts == nil {
		return nil, malformed(list)
	}

	var sidecars []Sidecar
	for _, text := range texts {
		text = strings.TrimSpace(text)
		bare, tls := strings.CutPrefix(text, TLS)
		network, target, err := Parse(bare)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(sidecars, func(s Sidecar) bool { return s == Sidecar{s.Text, network, target, tls} }) {
			sidecars = append(sidecars, Sidecar{text, network, target, tls})
		}
	}
	return sidecars, nil
}
