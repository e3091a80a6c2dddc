package procfs

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
)

// pathColumn is where the kernel starts the path in a line of maps.
const pathColumn = 73

// mappings reads maps or smaps.
func mappings(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	var lastReal, lastShown string // a file's mappings come together
	var lastID vfs.ID
	return rewrite(content, func(line string) string {
		// Only the line of a mapped file has a slash before any bracket: "[anon:a/b]" is no path.
		at := strings.IndexAny(line, "/[")
		if at < 0 || line[at] != '/' {
			return line
		}
		fields := strings.Fields(line[:at])
		if len(fields) != 5 {
			return ""
		}
		if real := fields[3] + fields[4] + line[at:]; real != lastReal {
			majorText, minorText, _ := strings.Cut(fields[3], ":")
			major, _ := strconv.ParseUint(majorText, 16, 32)
			minor, _ := strconv.ParseUint(minorText, 16, 32)
			ino, _ := strconv.ParseUint(fields[4], 10, 64)
			id := vfs.ID{Dev: unix.Mkdev(uint32(major), uint32(minor)), Ino: ino}
			lastShown, lastID = r.FS.Mapped(strings.ReplaceAll(line[at:], `\012`, "\n"), id)
			lastReal, lastShown = real, strings.ReplaceAll(lastShown, "\n", `\012`)
		}
		head := fmt.Sprintf("%s %02x:%02x %d ", strings.Join(fields[:3], " "), unix.Major(lastID.Dev), unix.Minor(lastID.Dev), lastID.Ino)
		return fmt.Sprintf("%-*s %s", pathColumn-1, head, lastShown)
	}), errno
}
