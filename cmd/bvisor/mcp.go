package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/mcptools"
)

// toolsTimeout is how long the calls in progress get to return, once the session has been ended.
const toolsTimeout = time.Second

func init() {
	addCommand(func() *cobra.Command {
		cmd := sandboxCommand(&cobra.Command{
			Use:   "mcp [flags]",
			Short: "Offer a sandbox to an MCP client, over standard input and output",
		}, hooks{serve: serveMCP})
		cmd.Args = noArguments
		return cmd
	})
}

func serveMCP(ctx context.Context, sb *bvisor.Sandbox, cfg *bvisor.Config) error {
	server, finish := mcptools.NewServer(sb, cfg.Timeout, buildVersion())
	defer finish()
	done := make(chan error, 1)
	go func() {
		transport := mcptools.Transport{In: os.Stdin, Out: changes.Interruptible(ctx, os.Stdout)}
		done <- server.Run(ctx, transport)
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EPIPE) {
			return err
		}
	case <-ctx.Done():
		_ = sb.KillAll(context.WithoutCancel(ctx)) // it fails only if the sandbox has ended, which Close reports
		select {
		case <-done:
		case <-time.After(toolsTimeout):
		}
	}
	return nil
}
