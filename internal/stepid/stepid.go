// Package stepid spells the names in a step's ID, as every SDK does.
package stepid

import "strings"

var escaper = strings.NewReplacer("%", "%25", "/", "%2F", "#", "%23")

// Of returns the ID of the first step of a name, which the names of its scopes precede.
func Of(names ...string) string {
	id := escaper.Replace(names[0])
	for _, name := range names[1:] {
		id += "/" + escaper.Replace(name)
	}
	return id
}
