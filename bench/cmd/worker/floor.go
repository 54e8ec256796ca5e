package main

import (
	"strconv"

	"github.com/stepkeep/stepkeep/bench/internal/floor"
)

// floorAddr matches servers/floor.sh.
const floorAddr = "127.0.0.1:17421"

// openFloor writes nothing for the start or the end of a workflow.
func openFloor() (runFunc, error) {
	c, err := floor.Dial(floorAddr)
	return func(id string, s spec) error {
		return withoutSDK(s, func(i int) (string, error) {
			out, err := step(s, i)
			if err != nil {
				return "", err
			}
			return out, c.Write(id+"/"+strconv.Itoa(i), []byte(out))
		})
	}, err
}
