package changes

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

const (
	importChunk = 256 << 10
	holeSize    = 4096
)

var (
	errNotArchive = errors.New("it is not an archive of a sandbox's changes")
	errTruncated  = errors.New("it is truncated")
	errTooLarge   = fmt.Errorf("the archive has over %d members, or %d MiB of names and xattrs", maxChanges, maxChangeBytes>>20)
)

// ImportOptions say where an archive's changes go. Both are the host's own paths.
type ImportOptions struct {
	// Dir is the sandbox's working directory.
	Dir string
	// Into, if set, takes what was under the archive's working directory.
	Into string
}

type importer struct {
	ctx       context.Context
	to        Target
	survey    *Survey // for looking at the host
	placement *Placement
	chunk     []byte

	// in feeds sum with every byte. Version 1's checksum, sum1, covers only names and contents.
	in        io.Reader
	sum, sum1 hash.Hash32
	version1  bool

	members, nameBytes int
}

// Import reads an archive into a sandbox, whose source says how it sees the host. After an error the
// sandbox holds part of it, and must be closed.
func Import(ctx context.Context, r io.Reader, source Source, to Target, options ImportOptions) (*Placement, error) {
	survey, err := NewSurvey(source)
	if err != nil {
		return nil, err
	}
	defer survey.Close()
	im := importer{ctx: ctx, to: to, survey: survey, sum: crc32.NewIEEE(), sum1: crc32.NewIEEE(), chunk: make([]byte, importChunk)}
	im.in = io.TeeReader(bufio.NewReaderSize(interruptibleReader(ctx, r), streamBuffer), im.sum)
	made, err := im.start()
	if err == nil {
		im.placement, err = made.placeIn(survey, options)
	}
	if err == nil {
		err = im.readMembers()
	}
	if err != nil {
		return nil, err
	}
	return im.placement, to.Finish()
}

func (im *importer) readMembers() error {
	for last := "its start"; ; im.members++ {
		h, err := im.next()
		switch {
		case err != nil:
			return fmt.Errorf("after %s: %w", last, truncation(err))
		case im.version1 && h.Typeflag == tar.TypeXGlobalHeader:
			return im.checkEnd1(h)
		case !im.version1 && h.PAXRecords[commentKey] == wordEnd:
			return im.checkEnd()
		}
		last = fmt.Sprintf("%.300q", memberName(h))
		if err := im.member(h); err != nil {
			return fmt.Errorf("member %s: %w", last, truncation(err))
		}
	}
}

// next reads the next header, and nothing of the member's bytes.
func (im *importer) next() (*tar.Header, error) {
	if err := im.ctx.Err(); err != nil {
		return nil, err
	}
	return readHeader(im.in)
}

func truncation(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}

// start reads the global headers.
func (im *importer) start() (checkout, error) {
	h, err := im.next()
	if err = truncation(err); errors.Is(err, tar.ErrHeader) || errors.Is(err, errTruncated) {
		return checkout{}, fmt.Errorf("%w, or is truncated or compressed", errNotArchive)
	} else if err != nil {
		return checkout{}, err
	}
	found, marked := strings.CutPrefix(h.PAXRecords[commentKey], startMark)
	switch im.version1 = found == "1"; {
	case h.Typeflag != tar.TypeXGlobalHeader || !marked:
		return checkout{}, fmt.Errorf("%w: it starts with %.300q, and not with a version mark", errNotArchive, h.Name)
	case im.version1:
		return checkout{}, nil
	case found != version:
		return checkout{}, fmt.Errorf("it has version %.20q, and this release reads versions 1 to %s; use a newer bVisor", found, version)
	}
	if h, err = im.next(); err != nil {
		return checkout{}, fmt.Errorf("after its start: %w", truncation(err))
	}
	return parseCheckout(h.PAXRecords[commentKey])
}

func (im *importer) checkEnd() error {
	want := endBlocks(im.members, im.sum.Sum32())
	got := make([]byte, len(want))
	if _, err := io.ReadFull(im.in, got); err != nil {
		return fmt.Errorf("in its end mark: %w", truncation(err))
	}
	return sameEnd(string(got), want)
}

func (im *importer) checkEnd1(h *tar.Header) error {
	if err := sameEnd(h.PAXRecords[commentKey], fmt.Sprintf(endFormat, im.members, im.sum1.Sum32())); err != nil {
		return err
	}
	if h, err := readHeader(im.in); err == nil {
		return fmt.Errorf("member %.300q: it comes after the end mark", h.Name)
	} else if err != io.EOF {
		return fmt.Errorf("after its end mark: %w", truncation(err))
	}
	return nil
}

func sameEnd(got, want string) error {
	if got == want {
		return nil
	}
	const filler = "\n\x00"
	return fmt.Errorf("it is damaged: its end mark is %.80q, and its members make that %q", strings.TrimRight(got, filler), strings.TrimRight(want, filler))
}

func (im *importer) member(h *tar.Header) error {
	_, _ = io.WriteString(im.sum1, h.Name)
	extents, err := readExtents(im.in, h)
	if err != nil {
		return err
	}
	m, err := im.parseMember(h)
	if err == nil {
		err = im.count(h, &m.Member)
	}
	if err != nil {
		return err
	}
	if m.Replaces = m.base != ""; m.Replaces {
		n, _ := im.survey.onHost(m.Path)
		present, _ := im.survey.describe(n)
		m.Stale = m.base == staleBase || m.base != baseOf(im.ctx, im.survey, present)
		m.Unseen = m.Stale && kindOfBase(m.base) != present.Kind()
		m.New.keepACLs(present)
	}
	im.placement.record(&m.Member)
	file, err := im.to.Put(&m.Member)
	if file == nil {
		return err
	}
	if err = im.fill(file, extents); err == nil {
		err = bare(file.Truncate(h.Size))
	}
	if err == nil {
		err = unix.UtimesNano(sys.FDPath(int(file.Fd())), []unix.Timespec{m.New.Mtime, m.New.Mtime})
	}
	return errors.Join(err, file.Close())
}

// count holds an archive to the limits of an export, counting no more than comparison.add does.
func (im *importer) count(h *tar.Header, m *Member) error {
	if im.nameBytes += im.placement.lengthInArchive(m.Path); h.Typeflag != tar.TypeLink && m.New != nil {
		im.nameBytes += len(m.New.Target) + im.placement.lengthInArchive(m.MovedFrom)
		for name, value := range m.New.Xattrs {
			im.nameBytes += xattrOverhead + len(name) + len(value)
		}
	}
	if im.members >= maxChanges || im.nameBytes > maxChangeBytes {
		return errTooLarge
	}
	return nil
}

// fill writes a member's bytes, and leaves holes where they are zero.
func (im *importer) fill(file *os.File, extents extents) error {
	for _, x := range extents {
		for done := int64(0); done < x.length; done += importChunk {
			chunk := im.chunk[:min(x.length-done, importChunk)]
			if _, err := io.ReadFull(im.in, chunk); err != nil {
				return err
			}
			if err := im.ctx.Err(); err != nil {
				return err
			}
			if im.version1 {
				_, _ = im.sum1.Write(chunk)
			}
			if err := im.writeChunk(file, chunk, x.start+done); err != nil {
				return err
			}
		}
	}
	_, err := io.CopyN(io.Discard, im.in, padding(extents.bytes()))
	return err
}

func (im *importer) writeChunk(file *os.File, chunk []byte, at int64) error {
	var zeros [holeSize]byte
	start := 0 // of the bytes that are not yet written or skipped
	for i := 0; start < len(chunk); i += holeSize {
		block := chunk[min(i, len(chunk)):min(i+holeSize, len(chunk))]
		if !bytes.Equal(block, zeros[:len(block)]) {
			continue
		}
		if err := im.write(file, chunk[start:min(i, len(chunk))], at+int64(start)); err != nil {
			return err
		}
		start = i + holeSize
	}
	return nil
}

func (im *importer) write(file *os.File, data []byte, at int64) error {
	if len(data) == 0 {
		return nil
	}
	// One byte after a hole takes a whole block.
	err := im.to.Reserve(max(int64(len(data)), min(at, holeSize)))
	if err == nil {
		_, err = file.WriteAt(data, at)
	}
	return bare(err)
}
