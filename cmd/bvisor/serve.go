package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bvisor/bvisor/internal/serve"
)

func init() {
	addCommand(func() *cobra.Command {
		return &cobra.Command{
			Use:   "serve",
			Short: "Host sandboxes for an SDK, over standard input and output",
			Args:  noArguments,
			RunE: func(cmd *cobra.Command, _ []string) error {
				// Ctrl-C is the client's to handle, and its end shows as the end of the input.
				signal.Ignore(syscall.SIGINT, syscall.SIGPIPE)
				return serve.Serve(cmd.Context(), pollable(os.Stdin), pollable(os.Stdout), buildVersion())
			},
		}
	})
}

// pollable lets Go wait for a pipe or socket without holding a thread that sandboxes could use.
func pollable(file *os.File) *os.File {
	info, err := file.Stat()
	fd := int(file.Fd())
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 || syscall.SetNonblock(fd, true) != nil {
		return file
	}
	return os.NewFile(uintptr(fd), file.Name())
}
