// Command as runs a program in one of the settings that the tests use:
//
//	go run ./e2e/harness/cmd/as container bin/bvisor uname -a
//
// With no arguments it says which settings this account can make.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

func main() {
	setting.Enter()
	status, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "as:", err)
		status = 125
	}
	os.Exit(status)
}

func run(args []string) (status int, err error) {
	if len(args) == 1 {
		return 0, errors.New("usage: as [root|user|container CMD [ARG...]]")
	}
	scratch, err := setting.Scratch()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, setting.RemoveAll(scratch)) }()
	if len(args) == 0 {
		for _, name := range setting.All {
			if err := setting.Check(name, scratch); err != nil {
				fmt.Printf("setting %s: skipped, %v\n", name, err)
			} else {
				fmt.Printf("setting %s: available\n", name)
			}
		}
		return 0, nil
	}
	cmd, err := setting.Command(args[0], scratch, args[1:]...)
	if err != nil {
		return 0, fmt.Errorf("setting %s: %w", args[0], err)
	}
	return setting.Run(cmd)
}
