// Command episode mounts a git repository at /workspace, sets it up once, tries each patch in a fork, and
// writes the source changes of the first that passes to the repository. sample.sh makes one to try it on:
//
//	episode repo 'sh setup.sh' 'sh test.sh' 1.patch 2.patch 3.patch
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bvisor/bvisor"
)

func main() {
	if len(os.Args) < 5 {
		log.Fatal("usage: episode REPOSITORY SETUP TEST PATCH...")
	}
	if err := episode(context.Background(), os.Stdout, os.Args[1], os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		log.Fatal(err)
	}
}

func episode(ctx context.Context, out io.Writer, repository, setUp, test string, patches []string) error {
	base, err := bvisor.New(ctx, bvisor.Config{
		Mounts: []bvisor.Mount{{Source: repository, Target: "/workspace"}}, Dir: "/workspace", Timeout: 10 * time.Minute,
	})
	if err != nil {
		return err
	}
	defer base.Close()
	if output, err := base.Shell(ctx, setUp).CombinedOutput(); err != nil {
		return fmt.Errorf("set up: %w: %q", err, output)
	}

	forks, passed := make([]*bvisor.Sandbox, len(patches)), make([]bool, len(patches))
	for i := range forks {
		if forks[i], err = base.Fork(ctx); err != nil {
			return err
		}
		defer forks[i].Close()
	}
	var attempts errgroup.Group
	for i, fork := range forks {
		attempts.Go(func() (err error) {
			passed[i], err = attempt(ctx, fork, patches[i], test)
			return err
		})
	}
	if err := attempts.Wait(); err != nil {
		return err
	}

	var winner *bvisor.Sandbox
	for i, fork := range forks {
		fmt.Fprintln(out, filepath.Base(patches[i]), map[bool]string{true: "passes", false: "fails"}[passed[i]])
		if passed[i] && winner == nil {
			winner = fork
		}
	}
	if winner == nil {
		return errors.New("no patch passes")
	}
	// What the setup and the tests have built stays in the sandbox.
	result, err := winner.Apply(ctx, bvisor.ApplyOptions{Gitignore: true})
	if err != nil {
		return err
	}
	for _, change := range result.Applied {
		fmt.Fprintf(out, "%s %q\n", change.Kind, change.Path)
	}
	return nil
}

func attempt(ctx context.Context, sb *bvisor.Sandbox, patch, test string) (passed bool, err error) {
	text, err := os.ReadFile(patch)
	if err == nil {
		err = sb.WriteFile("/tmp/attempt.patch", text, 0o644)
	}
	if err != nil {
		return false, err
	}
	result, err := sb.Bash(ctx, "git apply /tmp/attempt.patch || exit\n"+test)
	return err == nil && result.ExitCode == 0, err
}
