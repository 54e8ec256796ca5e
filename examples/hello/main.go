// Hello is the smallest Stepkeep program. Start a sidecar with stepkeep serve
// and run it twice: the second run prints the greeting without making it again.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/stepkeep/stepkeep/client"
)

func main() {
	c, err := client.Dial("") // $STEPKEEP_ADDR, or else 127.0.0.1:7420
	if err != nil {
		log.Fatal(err)
	}
	greeting, err := client.Execute(context.Background(), c, "hello", func(ctx context.Context) (string, error) {
		return client.Run(ctx, "greet", func(context.Context) (string, error) {
			fmt.Println("making the greeting")
			return "hello, world", nil
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(greeting)
}
