// Command floor serves package floor until it is killed.
package main

import (
	"log"
	"net"
	"os"

	"github.com/stepkeep/stepkeep/bench/internal/floor"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: floor ADDR DIR")
	}
	l, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(floor.Serve(l, os.Args[2]))
}
