package limits

import (
	"bytes"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// segments measures a sandbox's System V shared memory, which lasts while no process maps it.
type segments struct {
	// table is /proc/sysvipc/shm as opened in the sandbox's IPC namespace, or zero if it has none.
	table int

	mu  sync.Mutex
	own map[uint64]bool // the sandbox's ids in the host's table
}

func (s *segments) note(id int, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if gone {
		delete(s.own, uint64(id))
		return
	}
	if s.own == nil {
		s.own = map[uint64]bool{}
	}
	s.own[uint64(id)] = true
}

// measure returns the bytes that each segment holds, by id.
func (s *segments) measure() map[uint64]int64 {
	s.mu.Lock()
	none := len(s.own) == 0
	s.mu.Unlock()
	var text []byte
	if s.table != 0 {
		text = readFrom(s.table)
	} else if !none {
		text = readFile("/proc/sysvipc/shm")
	}
	const idColumn, residentColumn, swapColumn = 1, 14, 15
	sizes := map[uint64]int64{}
	for line := range bytes.Lines(text) {
		if words := bytes.Fields(line); len(words) > swapColumn {
			if id, err := strconv.ParseUint(string(words[idColumn]), 10, 64); err == nil && s.owns(id) {
				sizes[id] = field(words[residentColumn], "") + field(words[swapColumn], "")
			}
		}
	}
	return sizes
}

func (s *segments) owns(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table != 0 || s.own[id]
}

func (s *segments) close() {
	if s.table != 0 {
		_ = unix.Close(s.table)
		s.table = 0
	}
}
