// Command files gives a script an input file, runs it in a sandbox, and reads
// back what it wrote. Neither file ever exists on the host.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/bvisor/bvisor"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	sb, err := bvisor.New(ctx, bvisor.Config{Timeout: 30 * time.Second})
	if err != nil {
		return err
	}
	defer sb.Close()

	if err := sb.WriteFile("/input.txt", []byte("pear\nfig\npear\n"), 0o644); err != nil {
		return err
	}
	res, err := sb.Bash(ctx, "sort -u /input.txt >/output.txt")
	if err != nil {
		return err
	}
	if res.ExitCode != 0 {
		return fmt.Errorf("the script ended with status %d (%s): %q", res.ExitCode, res.Reason, res.Stderr)
	}
	out, err := sb.ReadFile("/output.txt")
	if err != nil {
		return err
	}
	fmt.Printf("%s", out)
	return nil
}
