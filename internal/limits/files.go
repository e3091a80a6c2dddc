package limits

import (
	"bytes"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

// These helpers avoid package os, whose files each cost several more syscalls.

// readFile returns the content of a kernel file, or nil.
func readFile(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return readFrom(fd)
}

// readFrom reads a kernel file afresh from its start.
func readFrom(fd int) []byte {
	data := make([]byte, 0, 2048)
	for {
		if len(data) == cap(data) {
			data = append(data, 0)[:len(data)]
		}
		n, _ := unix.Pread(fd, data[len(data):cap(data)], int64(len(data)))
		if n <= 0 {
			return data
		}
		data = data[:len(data)+n]
	}
}

// readCeiling returns the number in a file. One that is missing or says "max" sets no bound.
func readCeiling(path string) int64 {
	n, err := strconv.ParseInt(string(bytes.TrimSpace(readFile(path))), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return n
}

// field returns the number after the key that starts a line of text, or zero.
func field(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			for word := range bytes.FieldsSeq(rest) {
				n, _ := strconv.ParseInt(string(word), 10, 64)
				return n
			}
		}
	}
	return 0
}

// eachEntry calls visit for the names in a directory until it returns false. It reports whether
// it saw them all.
func eachEntry(path string, visit func(dir int, name string) bool) bool {
	dir, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	var buf [8 << 10]byte
	var names []string
	for {
		n, err := unix.ReadDirent(dir, buf[:])
		if n <= 0 {
			return err == nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names[:0])
		for _, name := range names {
			if !visit(dir, name) {
				return false
			}
		}
	}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }
