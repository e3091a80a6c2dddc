package syscalls

import (
	"bytes"
	"math"
	"math/big"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs/locks"
)

// edgeOfMemory returns a function that makes a call by this very process, with data placed just
// before a page that cannot be read.
func edgeOfMemory(f *testing.F) func(t *testing.T, data []byte) (*Call, uint64) {
	const room = 64 << 10
	memory, err := unix.Mmap(-1, 0, 2*room, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		err = unix.Mprotect(memory[room:], unix.PROT_NONE)
	}
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = unix.Munmap(memory) })
	return func(t *testing.T, data []byte) (*Call, uint64) {
		if len(data) > room {
			t.Skip("longer than any decoder reads")
		}
		copy(memory[room-len(data):], data)
		c := &Call{Env: &Env{Threads: threads.NewTable(0, false).View}, Tid: os.Getpid(), traced: true}
		return c, uint64(uintptr(unsafe.Pointer(&memory[room-len(data)])))
	}
}

func FuzzStringArgument(f *testing.F) {
	place := edgeOfMemory(f)
	for _, size := range []int{0, 1, 255, 256, 257, 4095, 4096, 4097} {
		f.Add(bytes.Repeat([]byte{'a'}, size), uint16(unix.PathMax-1))
		f.Add(append(bytes.Repeat([]byte{0xff}, size), 0, 'x'), uint16(size))
	}
	f.Fuzz(func(t *testing.T, data []byte, n uint16) {
		limit := 1 + int(n)%unix.PathMax
		want, wantErrno := "", unix.EFAULT
		if end := bytes.IndexByte(data, 0); end >= 0 && end < limit {
			want, wantErrno = string(data[:end]), 0
		} else if len(data) >= limit {
			wantErrno = unix.ENAMETOOLONG
		}
		c, at := place(t, data)
		if got, errno := c.text(at, limit); got != want || errno != wantErrno {
			t.Fatalf("%q, errno %d; want %q, errno %d", got, errno, want, wantErrno)
		}
	})
}

func FuzzArgumentVector(f *testing.F) {
	place := edgeOfMemory(f)
	f.Add([]byte("12345678\x00\x00\x00\x00\x00\x00\x00\x00odd"))
	f.Add(bytes.Repeat([]byte{1}, 5001))
	f.Fuzz(func(t *testing.T, data []byte) {
		var want []uint64
		wantErrno := unix.EFAULT
		for len(data) >= 8*len(want)+8 && wantErrno != 0 {
			var word uint64
			if copy(notif.Bytes(&word), data[8*len(want):]); word == 0 {
				wantErrno = 0
			} else {
				want = append(want, word)
			}
		}
		c, at := place(t, data)
		if got, errno := notif.Memory(c.Tid).Pointers(at, maxArguments); errno != wantErrno || errno == 0 && !slices.Equal(got, want) {
			t.Fatalf("%x, errno %d; want %x, errno %d", got, errno, want, wantErrno)
		}
	})
}

// FuzzOpenHow checks that nothing is accepted which the kernel refuses. The kernel checks the
// structure before the path, so an empty path asks it without opening anything.
func FuzzOpenHow(f *testing.F) {
	place := edgeOfMemory(f)
	for _, how := range []unix.OpenHow{{}, {Flags: unix.O_CREAT, Mode: 0o644}, {Mode: 1}, {Flags: 1 << 40}, {Resolve: 0x18}, {Flags: unix.O_PATH | 1}} {
		f.Add(bytes.Clone(notif.Bytes(&how)), uint64(unix.SizeofOpenHow))
		f.Add(append(notif.Bytes(&how), 0, 1), uint64(unix.SizeofOpenHow+2))
		f.Add(bytes.Clone(notif.Bytes(&how)), uint64(math.MaxUint64))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint64) {
		c, at := place(t, data)
		c.Args[2], c.Args[3] = at, size
		how, errno := c.openHow()
		if how.Flags&(unix.O_TMPFILE&^unix.O_DIRECTORY) != 0 || how.Flags&unix.O_CREAT != 0 && how.Flags&unix.O_DIRECTORY != 0 {
			return // the filesystem checks these, for open too
		}
		_, _, kernel := unix.Syscall6(unix.SYS_OPENAT2, cwd, uintptr(unsafe.Pointer(new(byte))), uintptr(at), uintptr(size), 0, 0)
		if errno == 0 && kernel != unix.ENOENT {
			t.Fatalf("accepted %+v, for which the kernel gives %v", how, kernel)
		}
	})
}

func FuzzLockRange(f *testing.F) {
	edges := []int64{0, 1, -1, math.MaxInt64, math.MinInt64}
	for _, start := range edges {
		for _, length := range edges {
			f.Add(start, length)
		}
	}
	f.Fuzz(func(t *testing.T, start, length int64) {
		first, last := big.NewInt(start), big.NewInt(locks.EndOfFile)
		if length > 0 {
			last.Add(first, big.NewInt(length-1))
		} else if length < 0 {
			last.Sub(first, big.NewInt(1))
			first.Add(first, big.NewInt(length))
		}
		from, to, errno := lockCall{}.lockRange(&unix.Flock_t{Start: start, Len: length})
		if valid := first.Sign() >= 0 && last.IsInt64(); valid != (errno == 0) || valid && (from != first.Int64() || to != last.Int64()) {
			t.Fatalf("%d to %d, errno %d; want %v to %v", from, to, errno, first, last)
		}
	})
}

func FuzzExecutableFormat(f *testing.F) {
	for _, script := range []string{"#!", "#!/bin/sh\n", "#! \t/bin/env  a b \n", "#!/" + strings.Repeat("x", 300), "#!a " + strings.Repeat("x", 300)} {
		f.Add([]byte(script))
	}
	program, err := os.ReadFile("/bin/sh")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(program[:min(len(program), 2048)])
	f.Fuzz(func(t *testing.T, data []byte) {
		fd, err := unix.MemfdCreate("program", unix.MFD_CLOEXEC)
		if err == nil {
			defer func() { _ = unix.Close(fd) }()
			_, err = unix.Write(fd, data)
		}
		if err != nil {
			t.Fatal(err)
		}
		got, errno := readFormat(hostfile.Own(fd))
		if errno != 0 && errno != unix.ENOEXEC || len(got.interpreter) > 2 || len(got.loader) >= unix.PathMax {
			t.Fatalf("%q, errno %d", got, errno)
		}
		for _, word := range got.interpreter {
			if word == "" || strings.ContainsAny(word, "\x00\n") || !bytes.Contains(data[:min(len(data), maxScriptLine)], []byte(word)) {
				t.Fatalf("the #! line gave %q", got.interpreter)
			}
		}
		if got.loader != "" && !bytes.Contains(data, []byte(got.loader+"\x00")) {
			t.Fatalf("the loader is %q", got.loader)
		}
	})
}
