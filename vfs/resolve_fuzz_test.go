package vfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// decoyTree makes a host tree with every kind of link, and a hidden directory "h".
func decoyTree(f *testing.F) (top string, view *View) {
	top, err := filepath.EvalSymlinks(f.TempDir())
	check := func(err error) {
		if err != nil {
			f.Fatal(err)
		}
	}
	check(err)
	for _, dir := range []string{"a/b", "h", "s"} {
		check(os.MkdirAll(join(top, dir), 0o755))
		check(os.WriteFile(join(top, dir+"/f"), []byte(dir), 0o644))
	}
	for name, target := range map[string]string{
		"l": "a/b", "a/u": "..", "a/b/r": "/", "o": "o", "d": "absent", "t": "a/b/f/", "k": "h/f", "s/p": "../a", "s/q": top + "/h",
	} {
		check(os.Symlink(target, join(top, name)))
	}
	view, err = NewView(Policy{Dir: top, Strict: true, Hide: []string{top + "/h"}, Share: []string{top + "/s"}})
	check(err)
	return top, view
}

// FuzzResolver checks that a path confined to a tree leads where the kernel says, and that no
// path leads to what is hidden. Holding a directory in the overlay must make no difference.
func FuzzResolver(f *testing.F) {
	top, view := decoyTree(f)
	for _, name := range []string{
		"a/b/f", "l/../b/f", "a/u/a/u/l/f", "l/r/a", "../../a", "....//a", "a/b/f/", "a/b/f/..", "o", "o/x", "d", "t", "k", "h/../a",
		"s/p/b/f", "s/q/f", "/", "//a//.//b/", top + "/l/f", top + "/h/f", strings.Repeat("x", 256), strings.Repeat("a/u/", 41),
	} {
		for mode := range uint8(8) {
			f.Add(name, mode)
		}
	}
	f.Fuzz(func(t *testing.T, name string, mode uint8) {
		if name == "" || len(name) >= unix.PathMax || strings.ContainsRune(name, 0) {
			t.Skip("the decoder refuses it")
		}
		denied := false
		fs, err := New(Options{
			View: view, StoreFD: -1, Cred: Cred{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())},
			Denied: func(string, string) { denied = true },
		})
		if err != nil {
			t.Fatal(err)
		}
		defer fs.Close()
		if mode&4 != 0 {
			deep, _ := fs.Lookup(Path{Name: top + "/a/b"})
			if _, errno := fs.hold(&deep); errno != 0 {
				t.Fatal(errno)
			}
		}
		from, _ := fs.Lookup(Path{Name: top})
		p := Path{From: from, Name: name, Follow: mode&1 != 0}
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC}
		if !p.Follow {
			how.Flags |= unix.O_NOFOLLOW
		}
		if mode&2 != 0 {
			p.Resolve, how.Resolve = unix.RESOLVE_IN_ROOT, unix.RESOLVE_IN_ROOT
		}

		n, errno := fs.Lookup(p)
		host := n.hostPath()
		if errno == 0 && (within(host, top+"/h") || n.shared != within(host, top+"/s")) {
			t.Fatalf("led to %q, shared: %v", host, n.shared)
		}
		if denied || p.Resolve == 0 && (errno != 0 || !within(host, top)) {
			return // the view differs from the host there
		}
		dir, _ := openHost(top)
		defer closeFD(dir)
		fd, err := unix.Openat2(dir, name, &how)
		if err == unix.EAGAIN {
			t.Skip("a rename somewhere on the host disturbed the kernel's lookup")
		}
		if errnoOf(err) != errno {
			t.Fatalf("errno %d, but the kernel gives %v", errno, err)
		}
		if err == nil {
			defer closeFD(fd)
			if want, _ := os.Readlink(selfPath(fd)); want != host {
				t.Fatalf("led to %q, but the kernel to %q", host, want)
			}
		}
	})
}
