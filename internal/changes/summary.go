package changes

import (
	"bytes"
	"context"
	"fmt"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"
)

// FileSummary counts what a patch has for one file.
type FileSummary struct {
	Path, Name            string
	Kind                  Kind
	Insertions, Deletions int
	Binary                bool
	OldSize, NewSize      int64
}

// Summarize describes each file of the patch that Diff would write.
func Summarize(ctx context.Context, s *Survey, changes []Change, root PatchRoot) (files []FileSummary, err error) {
	d := differ{ctx: ctx, survey: s}
	for _, c := range changes {
		name, inPatch := patchName(c, root)
		was, is := tracked(c.Old), tracked(c.New)
		if !inPatch || was == nil && is == nil {
			continue
		}
		f := FileSummary{Path: c.Path, Name: name, Kind: Modified}
		if was == nil {
			f.Kind = Added
		} else if is == nil {
			f.Kind = Deleted
		}
		differs, err := d.count(&f, was, is)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", c.Path, bare(err))
		}
		if differs {
			files = append(files, f)
		}
	}
	return files, nil
}

// count fills in f's figures, and reports whether git would see a change.
func (d *differ) count(f *FileSummary, oldObject, newObject *Object) (differs bool, err error) {
	var sides [2]side
	for i, o := range [...]*Object{oldObject, newObject} {
		if sides[i], err = d.measure(o); err != nil {
			return false, err
		}
	}
	was, is := sides[0], sides[1]
	f.OldSize, f.NewSize, f.Binary = was.size, is.size, was.binary || is.binary
	if !f.Binary {
		hunks := false
		for line := range bytes.Lines(diff.Diff("", was.text, "", is.text)) {
			switch hunks = hunks || line[0] == '@'; {
			case hunks && line[0] == '+':
				f.Insertions++
			case hunks && line[0] == '-':
				f.Deletions++
			}
		}
	}
	return was.mode != is.mode || was.hash != is.hash || was.hash == "", d.ctx.Err()
}

// measure is load, but leaves a large file unread and its hash empty. So a summary can show which file
// makes a patch too large.
func (d *differ) measure(o *Object) (side, error) {
	if o.Kind() == unix.S_IFREG {
		if file, err := d.survey.Open(o); err == nil && file.Close() == nil && o.Size > maxTextBytes {
			return side{size: o.Size, binary: true}, nil
		}
	}
	s, closeFile, err := d.load(o)
	closeFile()
	return s, err
}
