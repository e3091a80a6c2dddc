package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bvisor/bvisor"
)

func init() {
	addFlags("Files", func(flags *pflag.FlagSet) hooks {
		// Arrays and not slices, since a path may hold a comma.
		hide := flags.StringArray("hide", nil, "make the host's `PATH` invisible; it may be a pattern: '**/.env'")
		expose := flags.StringArray("expose", nil, "show a `PATH` that is hidden by default or by --strict")
		share := flags.StringArray("share", nil, "let writes under `PATH` reach the host")
		strict := flags.Bool("strict", false, "show only system directories, the working directory and named paths")
		mounts := flags.StringArray("mount", nil, "show the host's directory or file SRC at DST, as `SRC:DST`; add :ro or :rw for read-only or shared")
		root := flags.String("root", "", "use `DIR`, such as an exported container image, as / and show only what is mounted")
		store := flags.String("store-dir", "", "keep the sandbox's writes under `DIR` while it runs")

		return hooks{configure: func(cfg *bvisor.Config) error {
			// An unset shell variable must not come to mean the current directory.
			for name, paths := range map[string][]string{"hide": *hide, "expose": *expose, "share": *share} {
				if slices.Contains(paths, "") {
					return fmt.Errorf("--%s was given an empty path; name a file or a directory", name)
				}
			}
			cfg.Hide, cfg.Expose, cfg.Share, cfg.Strict, cfg.StoreDir = *hide, *expose, *share, *strict, *store
			if cfg.Root = *root; *root == "" && flags.Changed("root") {
				return errors.New("--root was given an empty path; name a directory")
			}
			for _, text := range *mounts {
				mount, err := bvisor.ParseMount(text)
				if err != nil {
					return err
				}
				cfg.Mounts = append(cfg.Mounts, mount)
			}
			return nil
		}, started: func(_ context.Context, sb *bvisor.Sandbox) error {
			for _, warning := range sb.Warnings() {
				// Scripts hide paths in case they exist, and may take any output for a failure.
				if !warning.Absent || term.IsTerminal(int(os.Stderr.Fd())) {
					notef("warning: %s", warning.Message)
				}
			}
			return nil
		}}
	})
}
