package hostproc

import (
	"bufio"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Mapping is one entry of maps or smaps.
type Mapping struct {
	Range, Permissions, Offset string // as the kernel writes them
	Dev, Ino                   uint64
	// Path is the file's path, a name such as "[heap]", or empty.
	Path string
	// PSS and Anonymous are in bytes. Only smaps gives them.
	PSS, Anonymous int64
}

// WritesToFile reports whether the mapping is both shared and writable.
func (m *Mapping) WritesToFile() bool {
	return strings.HasSuffix(m.Permissions, "s") && strings.Contains(m.Permissions, "w")
}

// Extent returns the mapping's address, its length, and where in its file it starts.
func (m *Mapping) Extent() (start, length, offset uint64) {
	from, to, _ := strings.Cut(m.Range, "-")
	start, _ = strconv.ParseUint(from, 16, 64)
	end, _ := strconv.ParseUint(to, 16, 64)
	offset, _ = strconv.ParseUint(m.Offset, 16, 64)
	return start, end - start, offset
}

// Protection returns the mapping's PROT bits.
func (m *Mapping) Protection() (bits int) {
	for letter, bit := range map[string]int{"r": unix.PROT_READ, "w": unix.PROT_WRITE, "x": unix.PROT_EXEC} {
		if strings.Contains(m.Permissions, letter) {
			bits |= bit
		}
	}
	return bits
}

// ParseMapping parses a line of maps, or the first line of an entry in smaps, without its newline.
func ParseMapping(line string) (Mapping, bool) {
	var words [5]string
	for i := range words {
		if words[i], line, _ = strings.Cut(strings.TrimLeft(line, " "), " "); words[i] == "" {
			return Mapping{}, false
		}
	}
	majorText, minorText, isDevice := strings.Cut(words[3], ":")
	major, _ := strconv.ParseUint(majorText, 16, 32)
	minor, _ := strconv.ParseUint(minorText, 16, 32)
	ino, err := strconv.ParseUint(words[4], 10, 64)
	return Mapping{
		Range: words[0], Permissions: words[1], Offset: words[2], Dev: unix.Mkdev(uint32(major), uint32(minor)), Ino: ino,
		Path: strings.ReplaceAll(strings.TrimLeft(line, " "), `\012`, "\n"),
	}, isDevice && err == nil
}

// EachMapping visits the entries of the task's maps. visit must not keep its argument.
func (t Task) EachMapping(visit func(*Mapping)) { eachMapping(t.Path("maps"), visit) }

// EachMappingWithSizes is EachMapping for smaps, for which the kernel walks the page tables.
func (t Task) EachMappingWithSizes(visit func(*Mapping)) { eachMapping(t.Path("smaps"), visit) }

// MemoryTotals returns the task's smaps_rollup, for which the kernel walks the page tables.
func (t Task) MemoryTotals() Record { return read(t.Path("smaps_rollup")) }

// eachMapping holds one line at a time, because a guest decides how long the file is.
func eachMapping(path string, visit func(*Mapping)) {
	fd, err := open(path, unix.O_RDONLY)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var m Mapping
	var pending bool
	for lines := bufio.NewScanner(fdReader(fd)); lines.Scan(); {
		line := lines.Bytes()
		if len(line) == 0 || line[0] >= 'A' && line[0] <= 'Z' { // an address is in lower case
			m.PSS += Record(line).Size("Pss")
			m.Anonymous += Record(line).Size("Anonymous")
			continue
		}
		if pending {
			visit(&m)
		}
		m, pending = ParseMapping(string(line))
	}
	if pending {
		visit(&m)
	}
}

type fdReader int

func (fd fdReader) Read(p []byte) (int, error) {
	n, err := unix.Read(int(fd), p)
	switch {
	case err == unix.EINTR:
		return 0, nil
	case n == 0:
		return 0, io.EOF
	}
	return max(n, 0), err
}
