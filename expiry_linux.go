package bvisor

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/outfile"
)

// expiryExport is the file for Config.ExportOnExpiry. Nil is none.
type expiryExport struct {
	file *outfile.File
	name string
	// first is the name that the Config gave, and forks counts all that descend from its sandbox.
	first string
	forks *atomic.Int64
}

func (c *Config) prepareExpiryExport() (*expiryExport, error) {
	if c.ExportOnExpiry == "" {
		return nil, nil
	}
	if c.Lifetime == 0 {
		return nil, fmt.Errorf("the changes are to be exported to %q on expiry, but there is no lifetime; set one", c.ExportOnExpiry)
	}
	name, err := filepath.Abs(account.ExpandHome(c.ExportOnExpiry, c.home()))
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot export to %q on expiry: it is not a regular file", name)
	}
	file, err := outfile.Prepare(name)
	if err != nil {
		return nil, fmt.Errorf("cannot export to %q on expiry: %w", name, err)
	}
	return &expiryExport{file, name, name, new(atomic.Int64)}, nil
}

// fork gives a fork a file of its own, so that neither sandbox's archive replaces the other's.
func (e *expiryExport) fork() (*expiryExport, error) {
	if e == nil {
		return nil, nil
	}
	ext := filepath.Ext(e.first)
	name := fmt.Sprintf("%s.fork%d%s", strings.TrimSuffix(e.first, ext), e.forks.Add(1), ext)
	file, err := e.file.Beside(filepath.Base(name))
	if err != nil {
		return nil, fmt.Errorf("cannot export to %q on expiry: %w", name, err)
	}
	return &expiryExport{file, name, e.first, e.forks}, nil
}

// reopen returns one that gives forks their files as e does, and lasts after e is closed.
func (e *expiryExport) reopen() (*expiryExport, error) {
	if e == nil {
		return nil, nil
	}
	file, err := e.file.Beside(filepath.Base(e.name))
	return &expiryExport{file, e.name, e.first, e.forks}, err
}

func (e *expiryExport) close() {
	if e != nil {
		e.file.Close()
	}
}

// exportOnExpiry must come after the import, or half of an archive could replace the whole of it.
func (s *Sandbox) exportOnExpiry(e *expiryExport) {
	if s.expiry = e; e == nil {
		return
	}
	s.tree.BeforeExpiry(func() (string, error) {
		s.resets.Add(1) // what is written to an open File from now on would be lost
		var lost changes.Lost
		err := e.file.Write(0o600, func(w io.Writer) (err error) {
			lost, err = s.salvage(context.Background(), w)
			return err
		})
		if err != nil {
			// The chain is dropped, or the SDKs would report only its errno, as if from a file of the sandbox.
			return "", fmt.Errorf("cannot write %q: %s", e.name, err.Error())
		}
		return fmt.Sprintf("its changes are saved in %q%s", e.name, lost.Note()), nil
	})
	go func() {
		<-s.Done()
		e.close()
	}()
}
