// Command floor serves package floor until it is killed.
package main

import (
	"log"
	"net"
	"os"
	"runtime"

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
	ballast := make([]byte, 12<<20) // as stepkeep serve has
	err = floor.Serve(l, os.Args[2])
	runtime.KeepAlive(ballast)
	log.Fatal(err)
}
