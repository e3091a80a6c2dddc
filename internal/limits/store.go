package limits

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// heldPrefix starts the second name that an unlinked file keeps while it is in use.
	heldPrefix = "held-"
	// inlineFiles is how many files may be scanned on the sandbox's driver, while guests wait.
	inlineFiles = 256
	// A request for more than limit/largeShare bytes causes such a scan.
	largeShare = 16
)

// store measures a sandbox's store: one flat directory, whose files guests write without the
// supervisor seeing it.
type store struct {
	dir   string
	limit int64 // zero for none
	// own, if set, is Options.StoreUsage. Nothing is scanned then.
	own func() (used int64, full bool)

	mu       sync.Mutex
	last     *storeScan
	used     int64    // last's total, with what has been reserved and deleted since
	holding  bool     // some unlinked file may have a second name
	deleted  []string // since the scan in progress began
	scanning bool     // whether one is in progress
}

// storeScan is the store at one moment.
type storeScan struct {
	dev     uint64
	files   map[string]storedFile
	largest []string // at most inlineFiles names
	total   int64
	held    bool
	// unsure are the held files for which a lease could not show whether they are in use.
	unsure []string
}

type storedFile struct {
	ino   uint64
	bytes int64
}

// inUse reports whether anything has the file open, mapped, running or in flight on a socket.
// The kernel grants a write lease only when nothing does.
func inUse(dir int, name string) (used, known bool) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return true, false
	}
	defer unix.Close(fd)
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return true, err == unix.EAGAIN
	}
	// Closing would not end the lease if a fork elsewhere in the embedder has copied fd.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return false, true
}

// unlinking keeps a file that is still in use where scans will find it. It reports whether the
// file was in use.
func (s *store) unlinking(dir int, name string) (used bool) {
	used, _ = inUse(dir, name)
	held := used && unix.Linkat(dir, name, dir, heldPrefix+name, 0) == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = s.holding || held
	if file, ok := s.last.files[name]; ok {
		delete(s.last.files, name)
		if held {
			s.last.files[heldPrefix+name] = file
		} else {
			s.used -= file.bytes
		}
	}
	if s.scanning && !held {
		s.deleted = append(s.deleted, name)
	}
	return used
}

// scan lists the store, and removes the held files that are no longer in use. It returns nil
// if there are more than most entries, or if they cannot be listed.
func (s *store) scan(most int) *storeScan {
	v := &storeScan{files: map[string]storedFile{}}
	complete := eachEntry(s.dir, func(dir int, name string) bool {
		if strings.HasPrefix(name, heldPrefix) {
			used, known := inUse(dir, name)
			if !used && unix.Unlinkat(dir, name, 0) == nil {
				return true
			}
			if v.held = true; !known {
				v.unsure = append(v.unsure, name)
			}
		}
		var st unix.Stat_t
		if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			v.dev, v.files[name] = st.Dev, storedFile{st.Ino, st.Blocks * 512}
			v.total += st.Blocks * 512
			v.largest = append(v.largest, name)
		}
		most--
		return most >= 0
	})
	if !complete {
		return nil
	}
	if len(v.largest) > inlineFiles && v.total > s.limit/2 {
		slices.SortFunc(v.largest, func(a, b string) int { return cmp.Compare(v.files[b].bytes, v.files[a].bytes) })
	}
	v.largest = slices.Clone(v.largest[:min(len(v.largest), inlineFiles)])
	return v
}

// measure scans the whole store, which can be slow. It returns the files by inode number.
func (s *store) measure() (v *storeScan, sizes map[uint64]int64) {
	s.mu.Lock()
	wasHolding := s.holding
	s.scanning, s.holding = true, false
	s.mu.Unlock()

	if v = s.scan(1 << 30); v != nil {
		sizes = make(map[uint64]int64, len(v.files))
		for _, file := range v.files {
			sizes[file.ino] = file.bytes
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	deleted := s.deleted
	s.scanning, s.deleted = false, nil
	if v == nil {
		s.holding = s.holding || wasHolding
		return nil, nil
	}
	for _, name := range deleted {
		v.total -= v.files[name].bytes
		delete(v.files, name)
	}
	s.last, s.used, s.holding = v, v.total, s.holding || v.held
	return v, sizes
}

// quickScan updates used, examining at most inlineFiles files. Callers hold mu.
func (s *store) quickScan() {
	if len(s.last.files) <= inlineFiles {
		if v := s.scan(inlineFiles); v != nil {
			s.last, s.used = v, v.total
			return
		}
	}
	for _, name := range s.last.largest {
		file, ok := s.last.files[name]
		var st unix.Stat_t
		if ok && unix.Lstat(s.dir+"/"+name, &st) == nil {
			s.used += st.Blocks*512 - file.bytes
			s.last.files[name] = storedFile{file.ino, st.Blocks * 512}
		}
	}
}

// reserve reports whether bytes more fit, and counts them until the next scan. Nothing fits
// in a full store.
func (s *store) reserve(bytes int64) bool {
	if s.own != nil {
		used, full := s.own()
		return !full && (s.limit == 0 || bytes <= s.limit-used)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fits := func() bool { return s.limit == 0 || max(bytes, 1) <= s.limit-s.used }
	// Since the last scan a guest may have truncated a file to make room, or taken the room
	// that a large request needs.
	if !fits() || s.limit > 0 && bytes > s.limit/largeShare {
		if s.quickScan(); !fits() {
			return false
		}
	}
	s.used += bytes
	return true
}

func (s *store) usage() (used int64, holding bool) {
	if s.own != nil {
		used, _ = s.own()
		return used, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used, s.holding
}

// full reports whether the store has reached its limit, after a quick scan if fresh is set.
func (s *store) full(fresh bool) bool {
	if s.own != nil {
		_, full := s.own()
		return full
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if fresh {
		s.quickScan()
	}
	return s.limit > 0 && s.used >= s.limit
}

// dropUnused is for filesystems without leases: it removes the held files that no guest has
// open or mapped.
func (s *store) dropUnused(v *storeScan, guests []*process) {
	open := map[uint64]bool{}
	for _, p := range guests {
		eachFileOf(p.pid, v.dev, func(ino uint64, _ use) { open[ino] = true })
	}
	for _, name := range v.unsure {
		var st unix.Stat_t
		if path := s.dir + "/" + name; unix.Lstat(path, &st) == nil && !open[st.Ino] {
			_ = unix.Unlink(path) // the next scan tries again
		}
	}
}
