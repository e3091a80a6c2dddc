// Command orchestrator prepares a sandbox once, tries several patches in forks
// of it at the same time, and writes to the host the first whose tests pass.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/bvisor/bvisor"
)

const (
	program = "add() { echo $(($1 - $2)); }\n"
	// prepare stands for something slow, such as npm install.
	prepare = `mkdir /tmp/tools; echo 'expect() { [ "$1" = "$2" ]; }' >/tmp/tools/expect.sh`
	test    = `. /tmp/tools/expect.sh; . ./add.sh; expect "$(add 2 2)" 4 && expect "$(add 2 3)" 5`
)

// patches stand for what an agent proposes.
var patches = []string{
	`sed -i 's/ - / * /' add.sh`,
	`rm add.sh`,
	`sed -i 's/ - / + /' add.sh`,
}

func main() {
	if err := demonstrate(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func demonstrate(ctx context.Context) error {
	project, err := os.MkdirTemp("", "project-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(project) }()
	source := filepath.Join(project, "add.sh")
	if err := os.WriteFile(source, []byte(program), 0o644); err != nil {
		return err
	}
	if err := repair(ctx, project); err != nil {
		return err
	}
	repaired, err := os.ReadFile(source)
	fmt.Printf("on the host: %s", repaired)
	return err
}

func repair(ctx context.Context, project string) error {
	base, err := bvisor.New(ctx, bvisor.Config{Dir: project, Timeout: time.Minute})
	if err != nil {
		return err
	}
	defer base.Close()
	if err := succeed(ctx, base, prepare); err != nil {
		return fmt.Errorf("prepare: %w", err)
	}

	forks := make([]*bvisor.Sandbox, len(patches))
	for i := range forks {
		if forks[i], err = base.Fork(ctx); err != nil {
			return err
		}
		defer forks[i].Close()
	}
	failures := make([]error, len(patches))
	var attempts sync.WaitGroup
	for i, fork := range forks {
		attempts.Go(func() { failures[i] = succeed(ctx, fork, patches[i]+" && { "+test+"; }") })
	}
	attempts.Wait()

	for i, fork := range forks {
		if failures[i] != nil {
			fmt.Printf("patch %d fails\n", i+1)
			continue
		}
		result, err := fork.Apply(ctx, bvisor.ApplyOptions{})
		if err != nil {
			return err
		}
		for _, change := range result.Applied {
			fmt.Printf("patch %d passes: %s %q\n", i+1, change.Kind, filepath.Base(change.Path))
		}
		return nil
	}
	return fmt.Errorf("no patch passes: %w", errors.Join(failures...))
}

func succeed(ctx context.Context, sb *bvisor.Sandbox, script string) error {
	res, err := sb.Bash(ctx, script)
	if err == nil && res.ExitCode != 0 {
		err = fmt.Errorf("status %d (%s): %q", res.ExitCode, res.Reason, res.Stderr)
	}
	return err
}
