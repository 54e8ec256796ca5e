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

// ParseList reads addresses with commas between them, and drops duplicates. A unix path may have a
// comma in it: every address has a colon, so an item with none that follows a unix path continues that path.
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
			texts = append(texts, part)
			inPath = strings.HasPrefix(text, "unix:")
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
		same := func(s Sidecar) bool { return s.Network == network && s.Target == target && s.TLS == tls }
		if !slices.ContainsFunc(sidecars, same) {
			sidecars = append(sidecars, Sidecar{Text: text, Network: network, Target: target, TLS: tls})
		}
	}
	return sidecars, nil
}
