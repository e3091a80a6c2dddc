// Command bench is the Go half of command.py. For each line of input it runs "true" in one
// sandbox, and prints how many milliseconds that took.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/bvisor/bvisor"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	sb, err := bvisor.New(ctx, bvisor.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Close()) }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		start := time.Now()
		if _, err := sb.Bash(ctx, "true"); err != nil {
			return err
		}
		fmt.Println(time.Since(start).Seconds() * 1000)
	}
	return nil
}
