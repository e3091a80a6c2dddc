// Command stream reads a sandboxed program's output as it comes, and stops the
// program once it has seen enough.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/bvisor/bvisor"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	sb, err := bvisor.New(ctx, bvisor.Config{})
	if err != nil {
		return err
	}
	defer sb.Close()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := sb.Command(ctx, "sh", "-c", `while :; do echo "tick $((n += 1))"; sleep 0.1; done`)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	lines := bufio.NewScanner(stdout)
	for seen := 0; seen < 3 && lines.Scan(); seen++ {
		fmt.Printf("%q\n", lines.Text()) // Quoted, since the guest chose it.
	}

	cancel() // This kills the shell and everything that it started.
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	fmt.Println("ended:", cmd.Result.Reason)
	return nil
}
