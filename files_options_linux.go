package bvisor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/units"
)

const (
	// maxReadFile keeps a guest from filling the caller's memory with a huge or sparse file.
	maxReadFile = 1 << 30
	copyChunk   = 256 << 10
)

// ReadFileWith is ReadFile with options.
func (s *Sandbox) ReadFileWith(name string, options ReadOptions) ([]byte, error) {
	var data bytes.Buffer
	if err := s.readTo(&data, name, cmp.Or(options.MaxSize, maxReadFile)); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// readTo copies a file of at most limit bytes. It copies nothing of one that is larger from the start.
func (s *Sandbox) readTo(w io.Writer, name string, limit int64) error {
	if limit < 0 {
		return fmt.Errorf("the size limit is negative (%d); use 0 for the default", limit)
	}
	file, err := s.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if size := file.opened.Size(); size <= limit || file.opened.IsDir() {
		var chunk []byte
		if buffer, inMemory := w.(*bytes.Buffer); inMemory {
			buffer.Grow(int(min(size, maxReadFile)) + bytes.MinRead)
		} else {
			chunk = make([]byte, copyChunk)
		}
		if n, err := io.CopyBuffer(w, io.LimitReader(file, limit), chunk); err != nil || n < limit {
			return err
		}
		// The file may have grown, or be one whose size says nothing.
		if n, err := file.Read(make([]byte, 1)); n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if n == 0 {
			return err
		}
	}
	return &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("%w: over %s, so open it and stream it", unix.EFBIG, units.FormatSize(limit))}
}

// WriteFileWith is WriteFile with options.
func (s *Sandbox) WriteFileWith(name string, data []byte, options WriteOptions) error {
	options.Mode = cmp.Or(options.Mode, 0o644)
	return s.writeFile(name, data, options)
}

func (s *Sandbox) writeFile(name string, data []byte, options WriteOptions) error {
	file, err := s.openToWrite(name, options)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// openToWrite takes a Mode of zero as it is.
func (s *Sandbox) openToWrite(name string, options WriteOptions) (*File, error) {
	flag := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if options.Append {
		flag = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	file, err := s.OpenFile(name, flag, options.Mode)
	// Unlike path.Dir, Split leaves ".." for the resolver, which knows the symlinks.
	if dir, base := path.Split(name); options.Parents && base != "" && errors.Is(err, fs.ErrNotExist) {
		if err = s.MkdirAll(cmp.Or(dir, "."), 0o755); err == nil {
			return s.OpenFile(name, flag, options.Mode)
		}
	}
	return file, err
}
