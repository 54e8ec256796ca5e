// Command stepkeep runs the Stepkeep sidecar, and inspects and steers its
// workflows. Every subcommand but serve is a plain gRPC client.
package main

import "os"

func main() {
	os.Exit(run(os.Args[1:]))
}
