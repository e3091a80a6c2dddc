package changes

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"encoding/ascii85"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

const (
	// A file is compared by lines, in memory, up to these sizes. Beyond them it is streamed as binary.
	maxTextBytes = 8 << 20
	maxTextLines = 250_000
	// maxDiffBytes bounds what one diff reads of the sandbox's files. git apply takes no more.
	maxDiffBytes = 1 << 30
)

// PatchRoot is where the names in a diff start.
type PatchRoot struct {
	// Top is that directory, on the host.
	Top    string
	dir    string
	places *view.Places
}

// PatchRoot returns the root for a diff of dir. Within a repository of the host's that is its top, since git apply
// ignores names that start from anywhere else.
func (s *Survey) PatchRoot(dir string) PatchRoot {
	root := PatchRoot{s.places().Host(dir), dir, s.places()}
	for at := root.Top; ; at = path.Dir(at) {
		if _, err := os.Lstat(path.Join(at, ".git")); err == nil {
			root.Top = at
			return root
		}
		if at == "/" {
			return root
		}
	}
}

// locate returns the host path by which a patch names a path. What is mounted from elsewhere is named
// as if it were in the directory, so that a diff shows all that Apply would write.
func (r PatchRoot) locate(name string) string {
	onHost := r.places.Host(name)
	if !host.Within(onHost, r.Top) && host.Within(name, r.dir) {
		return path.Join(r.places.Host(r.dir), name[len(r.dir):])
	}
	return onHost
}

// Holds reports whether a patch has a name for a path.
func (r PatchRoot) Holds(name string) bool { return host.Within(r.locate(name), r.Top) }

type differ struct {
	ctx    context.Context
	survey *Survey
	out    *bufio.Writer
	read   int64
	zip    *zlib.Writer
}

// Diff writes the changes below root as a patch in git's format. It leaves out what git cannot hold.
func Diff(ctx context.Context, w io.Writer, s *Survey, changes []Change, root PatchRoot) error {
	d := differ{ctx: ctx, survey: s, out: bufio.NewWriter(w)}
	for _, c := range changes {
		name, inPatch := patchName(c, root)
		if !inPatch {
			continue
		}
		was, is := tracked(c.Old), tracked(c.New)
		var err error
		if was != nil && is != nil && was.Kind() != is.Kind() {
			err, was = d.file(name, was, nil), nil
		}
		if err == nil && (was != nil || is != nil) {
			err = d.file(name, was, is)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", c.Path, bare(err))
		}
	}
	return d.out.Flush()
}

// patchName returns a change's name in a patch that starts at root, unless git would refuse it.
func patchName(c Change, root PatchRoot) (name string, inPatch bool) {
	name, below := strings.CutPrefix(root.locate(c.Path), strings.TrimSuffix(root.Top, "/")+"/")
	return name, c.Kind >= Added && below && !slices.ContainsFunc(strings.FieldsFunc(name, isSeparator), isDotGit) &&
		(c.New.Kind() != unix.S_IFLNK || foldName(path.Base(name)) != ".gitmodules")
}

// isSeparator includes the backslash, since git refuses a\.git on every system.
func isSeparator(r rune) bool { return r == '/' || r == '\\' }

func tracked(o *Object) *Object {
	if o.Kind() == unix.S_IFREG || o.Kind() == unix.S_IFLNK {
		return o
	}
	return nil
}

// side is one version of a file. Its zero value, but for the hash, is no file.
type side struct {
	mode   string
	hash   string
	size   int64
	data   io.ReaderAt
	text   []byte
	binary bool
}

func (d *differ) load(o *Object) (s side, closeFile func(), err error) {
	s, closeFile = side{hash: strings.Repeat("0", 2*sha1.Size), data: strings.NewReader("")}, func() {}
	switch o.Kind() {
	case 0:
		return s, closeFile, nil
	case unix.S_IFLNK:
		s.mode, s.size, s.data = "120000", int64(len(o.Target)), strings.NewReader(o.Target)
	default:
		file, err := d.survey.Open(o)
		if errors.Is(err, unix.ENOENT) {
			return s, closeFile, nil // the host has removed it since the list was made
		} else if err != nil {
			return s, closeFile, err
		}
		s.mode, s.size, s.data, closeFile = "100644", o.Size, file, func() { _ = file.Close() }
		if o.Mode&0o100 != 0 {
			s.mode = "100755"
		}
	}
	if s.size > maxDiffBytes-d.read {
		return s, closeFile, fmt.Errorf("the files in the diff hold over %d GiB; remove it, or ask for another directory", maxDiffBytes>>30)
	}
	d.read += s.size
	hash := sha1.New() // git's name for the bytes, and no defence of anything
	fmt.Fprintf(hash, "blob %d\x00", s.size)
	if s.binary = s.size > maxTextBytes; s.binary {
		err = copyExactly(d.ctx, hash, s.reader(), s.size)
	} else {
		s.text = make([]byte, s.size)
		_, err = io.ReadFull(s.reader(), s.text)
		hash.Write(s.text)
		s.data = bytes.NewReader(s.text)
		s.binary = bytes.IndexByte(s.text, 0) >= 0 || bytes.Count(s.text, []byte{'\n'}) > maxTextLines
	}
	s.hash = fmt.Sprintf("%x", hash.Sum(nil))
	return s, closeFile, err
}

func (s *side) reader() io.Reader { return io.NewSectionReader(s.data, 0, s.size) }

func (d *differ) file(name string, oldObject, newObject *Object) error {
	was, closeOld, err := d.load(oldObject)
	defer closeOld()
	if err != nil {
		return err
	}
	is, closeNew, err := d.load(newObject)
	defer closeNew()
	if err != nil || was.mode == is.mode && was.hash == is.hash {
		return err
	}
	from, to := quoteName("a/"+name), quoteName("b/"+name)
	fmt.Fprintf(d.out, "diff --git %s %s\n", from, to)
	index := "index " + was.hash + ".." + is.hash
	switch {
	case was.mode == "":
		from = os.DevNull
		fmt.Fprintf(d.out, "new file mode %s\n", is.mode)
	case is.mode == "":
		to = os.DevNull
		fmt.Fprintf(d.out, "deleted file mode %s\n", was.mode)
	case was.mode != is.mode:
		fmt.Fprintf(d.out, "old mode %s\nnew mode %s\n", was.mode, is.mode)
	default:
		index += " " + is.mode
	}
	if was.hash == is.hash {
		return d.ctx.Err()
	}
	fmt.Fprintln(d.out, index)
	switch {
	case was.binary || is.binary:
		fmt.Fprintln(d.out, "GIT binary patch")
		if err := d.literal(&is); err != nil {
			return err
		}
		return d.literal(&was)
	case was.size > 0 || is.size > 0:
		fmt.Fprintf(d.out, "--- %s\n+++ %s\n", endName(from), endName(to))
		const headerLines = 3
		_, err = d.out.Write(bytes.SplitN(diff.Diff("", was.text, "", is.text), []byte{'\n'}, headerLines+1)[headerLines])
	}
	return errors.Join(err, d.ctx.Err())
}

// quoteName spells a name as git does: in C's way if it has anything but printable ASCII.
func quoteName(name string) string {
	var quoted strings.Builder
	for _, b := range []byte(name) {
		switch i := strings.IndexByte("\a\b\t\n\v\f\r\"\\", b); {
		case i >= 0:
			quoted.WriteString(`\` + `abtnvfr"\`[i:i+1])
		case b < ' ' || b > '~':
			fmt.Fprintf(&quoted, `\%03o`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	if quoted.Len() == len(name) {
		return name
	}
	return `"` + quoted.String() + `"`
}

// endName marks the end of a name that has spaces, which would otherwise start a date.
func endName(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

// literal writes one whole version of a binary file.
func (d *differ) literal(s *side) error {
	fmt.Fprintf(d.out, "literal %d\n", s.size)
	lines := &base85Lines{out: d.out}
	if d.zip == nil {
		d.zip, _ = zlib.NewWriterLevel(lines, zlib.BestSpeed)
	}
	d.zip.Reset(lines)
	if err := copyExactly(d.ctx, d.zip, s.reader(), s.size); err != nil {
		return err
	}
	if err := errors.Join(d.zip.Close(), lines.flush()); err != nil {
		return err
	}
	return d.out.WriteByte('\n')
}

// base85Lines encodes as git's binary patches do: each line is a letter for its length, then
// Ascii85 in other digits and with no short forms.
type base85Lines struct {
	out  *bufio.Writer
	line [len(lineLengths)]byte
	used int
}

const (
	lineLengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	gitDigits   = "0123456789" + lineLengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (l *base85Lines) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := copy(l.line[l.used:], rest)
		if rest, l.used = rest[n:], l.used+n; l.used == len(l.line) {
			if err := l.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (l *base85Lines) flush() error {
	if l.used == 0 {
		return nil
	}
	clear(l.line[l.used:])
	text := append(l.out.AvailableBuffer(), lineLengths[l.used-1])
	for i := 0; i < l.used; i += 4 {
		var group [5]byte
		if ascii85.Encode(group[:], l.line[i:i+4]) == 1 {
			copy(group[:], "!!!!!")
		}
		for _, digit := range group {
			text = append(text, gitDigits[digit-'!'])
		}
	}
	l.used = 0
	_, err := l.out.Write(append(text, '\n'))
	return err
}
