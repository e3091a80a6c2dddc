package changes

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/vfs/host"
)

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo,
}

// markTime is the time of members that stand for no file. GNU tar warns about an earlier one.
var markTime = time.Unix(1, 0)

type exporter struct {
	ctx     context.Context
	survey  *Survey
	out     io.Writer // feeds sum too
	sum     hash.Hash32
	members int
	first   map[host.ID]*tar.Header // the member that holds the bytes of a file with several names
	// lastLeaf is the latest member that is no directory. The deletions of what the host has below it follow it.
	lastLeaf string
}

// Export writes changes as an archive. dir is the host's path of the working directory. An archive
// that fails has no end mark, so Import refuses it.
func Export(ctx context.Context, w io.Writer, s *Survey, changes []Change, dir string) error {
	buffered := bufio.NewWriterSize(Interruptible(ctx, w), streamBuffer)
	e := exporter{ctx: ctx, survey: s, sum: crc32.NewIEEE(), first: map[host.ID]*tar.Header{}}
	e.out = io.MultiWriter(buffered, e.sum)
	if err := cmp.Or(e.mark(startMark+version), e.mark(checkoutOf(s, dir, changes).String())); err != nil {
		return err
	}
	linked := map[host.ID]bool{}
	for _, c := range changes {
		if c.Kind != Untouched && hasLinks(c.New) {
			linked[c.New.ID] = true
		}
	}
	for _, c := range changes {
		if c.Kind == Untouched && (c.Conflict || !linked[c.New.ID]) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.passOver(c.Path, e.member(c)); err != nil {
			return fmt.Errorf("%q: %w", c.Path, err)
		}
	}
	if err := e.end(); err != nil {
		return err
	}
	return buffered.Flush()
}

func hasLinks(o *Object) bool { return o != nil && !o.IsDir() && o.Nlink > 1 }

// header writes the blocks that come before a member's bytes.
func (e *exporter) header(h *tar.Header) error { return tar.NewWriter(e.out).WriteHeader(h) }

func (e *exporter) pad(size int64) error {
	_, err := e.out.Write(make([]byte, padding(size)))
	return err
}

func (e *exporter) end() error {
	err := e.header(&tar.Header{
		Name: endMember, Mode: 0o644, ModTime: markTime, Size: int64(len(endText(e.members, 0))),
		PAXRecords: map[string]string{commentKey: wordEnd},
	})
	if err == nil {
		_, err = io.WriteString(e.out, endBlocks(e.members, e.sum.Sum32()))
	}
	return err
}

func endText(members int, sum uint32) string { return fmt.Sprintf(endFormat+"\n", members, sum) }

// endBlocks returns all that follows the last member's header, down to tar's two empty blocks.
func endBlocks(members int, sum uint32) string {
	text := endText(members, sum)
	return text + strings.Repeat("\x00", 3*blockSize-len(text))
}

func (e *exporter) mark(text string) error {
	out := tar.NewWriter(e.out)
	return cmp.Or(out.WriteHeader(&tar.Header{
		Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header", PAXRecords: map[string]string{commentKey: text},
	}), out.Flush())
}

func (e *exporter) member(c Change) error {
	if len(c.Path) > maxName {
		return fmt.Errorf("its path is longer than %d KiB", maxName>>10)
	}
	h := &tar.Header{Format: tar.FormatPAX, Name: c.Path[1:], Typeflag: tarTypes[c.New.Kind()], PAXRecords: map[string]string{}}
	var file hostfile.Reader
	switch {
	case hasLinks(c.New) && e.first[c.New.ID] != nil:
		h.Typeflag, h.Linkname = tar.TypeLink, e.first[c.New.ID].Name
	case h.Typeflag == tar.TypeReg:
		var err error
		if file, err = e.survey.Open(c.New); err != nil {
			return err
		}
		defer file.Close()
	}
	var words []string
	switch {
	case h.Typeflag != 0:
		if e.describe(h, c.New); !c.New.IsDir() {
			e.lastLeaf = c.Path
		}
	case c.Old == nil || c.Kind == Touched:
		return nil // a socket's name means nothing without its listener
	default:
		words = append(words, e.whiteout(h, c.Path))
	}
	if words = append(words, e.qualifiers(c)...); len(words) > 0 {
		h.PAXRecords[commentKey] = strings.Join(words, " ")
	}
	if e.members++; file == nil {
		return e.header(h)
	}
	return e.file(h, file, c.New.Size)
}

// whiteout makes h the deletion of a path, and returns the word for its comment.
func (e *exporter) whiteout(h *tar.Header, deleted string) string {
	h.Typeflag, h.Mode, h.ModTime = tar.TypeReg, 0o644, markTime
	dir, name := path.Split(h.Name)
	if name = whiteoutPrefix + name; len(name) > unix.NAME_MAX || e.lastLeaf != "" && host.Within(deleted, e.lastLeaf) {
		h.Name = strayWhiteout
		return pathWord(wordDeleted, deleted)
	}
	h.Name = dir + name
	return wordDeleted
}

// file writes a regular file's header and bytes.
func (e *exporter) file(h *tar.Header, file hostfile.Reader, size int64) error {
	extents, err := extentsOf(file, size)
	if err != nil {
		return err
	}
	if h.Size = extents.bytes(); h.Size == size {
		err = e.header(h)
	} else {
		err = writeSparseHeader(e.out, *h, extents, size)
	}
	if err != nil {
		return err
	}
	for _, x := range extents {
		if err := copyExactly(e.ctx, e.out, io.NewSectionReader(file, x.start, x.length), x.length); err != nil {
			return err
		}
	}
	return e.pad(h.Size)
}

func (e *exporter) describe(h *tar.Header, o *Object) {
	h.Mode, h.Uid, h.Gid, h.ModTime = int64(e.survey.exportedMode(o)), int(o.UID), int(o.GID), time.Unix(o.Mtime.Unix())
	if h.Typeflag == tar.TypeLink {
		h.ModTime = e.first[o.ID].ModTime
		return
	}
	if h.Linkname = o.Target; o.IsDir() {
		h.Name += "/"
	}
	if hasLinks(o) {
		e.first[o.ID] = h
	}
	for name, value := range o.Xattrs {
		h.PAXRecords[xattrPrefix+escapeXattr.Replace(name)] = value
	}
}

// A PAX key cannot hold "=". This is how GNU tar spells it.
var (
	escapeXattr   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeXattr = strings.NewReplacer("%25", "%", "%3D", "=")
)

func (e *exporter) qualifiers(c Change) (words []string) {
	switch {
	case c.Opaque:
		words = append(words, wordOpaque)
	case c.Kind == Touched && c.New.IsDir():
		return []string{wordTimeOnly}
	}
	switch o := c.New; {
	case o == nil || o.MovedFrom == "":
	case o.MovedFrom != c.Path:
		words = append(words, pathWord(wordMovedFrom, o.MovedFrom))
	case !o.IsDir():
		words = append(words, wordEdited)
	}
	switch {
	case c.Conflict:
		words = append(words, wordBase+"="+staleBase)
	case c.Old != nil:
		words = append(words, wordBase+"="+baseOf(e.ctx, e.survey, c.Old))
	}
	return words
}
