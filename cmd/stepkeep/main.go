// Command stepkeep runs the Stepkeep sidecar, and inspects and steers its
// workflows. Every subcommand but serve is a plain gRPC client.
package main

import (
	"os"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor"
)

func main() {
	supervisor.Main()
	os.Exit(run(os.Args[1:]))
}
