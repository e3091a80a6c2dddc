package network

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	firstSweep = 50 * time.Millisecond
	// slowestSweep is the period that the timer backs off to.
	slowestSweep = 4 * time.Second
	// inFlightGrace is how long a socket that no guest holds is kept while any SCM_RIGHTS message
	// is unread, since the socket may be in that message.
	inFlightGrace = 10 * time.Second

	// maxScanRounds bounds a scan while guests keep forking.
	maxScanRounds = 16

	// Below these counts, growth alone causes no sweep.
	minSweepHandles = 64
	minSweepSockets = 1024
)

// A sweeper removes the records of sockets that guests have closed. The supervisor does not see
// close, so the sweeper looks in /proc for the sockets that guests still hold. It does so when a
// call depends on the answer, when the counts have doubled, and on a timer while there are handles.
type sweeper struct {
	bg      *background
	handles *handles
	poller  *poller
	sockets *socketTable
	// checkListener drops the pending connections of a listener that has been shut down.
	checkListener func(*socket) bool

	timer  *time.Timer
	period time.Duration // 0 while the timer is off
	// lastHandles and lastSockets are the counts after the last sweep.
	lastHandles, lastSockets int
}

func (k *socket) isWhereLastSeen() bool {
	ino, _ := k.holder.socketInode()
	return ino == k.ino
}

// isHeld reports whether a guest still holds a socket that has a handle. If none does, the socket's
// record is removed. The sweep that this may cause can remove other records too.
func (w *sweeper) isHeld(k *socket) bool {
	if k.fd >= 0 && !k.isWhereLastSeen() {
		w.sweep()
	}
	return k.fd >= 0
}

// makeRoom checks that a guest may have another socket, after a sweep if one is due.
func (w *sweeper) makeRoom() unix.Errno {
	// This leaves the sockets that exist some handles with which to listen, connect and resolve.
	const headroom = 8
	hasRoom := func() bool { return w.handles.hasRoom(1+headroom) && len(w.sockets.byInode) < maxSockets }
	hasDoubled := w.handles.count >= max(minSweepHandles, 2*w.lastHandles) || len(w.sockets.byInode) >= max(minSweepSockets, 2*w.lastSockets)
	if !hasDoubled && hasRoom() {
		return 0
	}
	if w.sweep(); !hasRoom() {
		return unix.ENFILE
	}
	return 0
}

// scan adds to held a descriptor for each of the guests' sockets, and reports whether it saw them
// all. A process can fork and exit while others are being read, so the scan repeats until no new
// descriptor table has appeared.
func (w *sweeper) scan(held map[uint64]guestFD) bool {
	seen := map[int]bool{}
	for range maxScanRounds {
		before := len(seen)
		for _, threads := range w.bg.driver.Tables() {
			if err := scanTable(threads, seen, held); err != nil {
				return false
			}
		}
		if len(seen) == before {
			return true
		}
	}
	return false
}

func scanTable(threads []int, seen map[int]bool, held map[uint64]guestFD) error {
	// One thread is enough to list the table, but a thread that has exited lists nothing.
	var fds []int
	for _, tid := range threads {
		if seen[tid] {
			continue
		}
		if seen[tid] = true; len(fds) > 0 {
			continue
		}
		var err error
		if fds, err = listDescriptors(tid); err != nil {
			return err
		}
		for _, fd := range fds {
			if ino, errno := (guestFD{tid, fd}).socketInode(); errno == 0 {
				held[ino] = guestFD{tid, fd}
			}
		}
	}
	return nil
}

// sweep removes the sockets that guests have closed.
func (w *sweeper) sweep() {
	held := map[uint64]guestFD{}
	w.scan(held)
	if len(w.lostSockets(held)) > 0 {
		// One scan can miss a socket that is being moved by dup or SCM_RIGHTS. So look for unread
		// messages, and then scan again.
		inFlight := w.anyInFlight(held)
		if !w.scan(held) {
			return
		}
		// An outbound connection keeps its record for as long as it exists, so that Revoke finds
		// it even if a guest has hidden it in a message.
		alive, err := w.poller.survivors()
		crowded := len(w.sockets.byInode) >= maxSockets
		for _, k := range w.lostSockets(held) {
			hidden := k.route != nil && k.fd < 0 && (err != nil || alive[k.ino])
			// When the table is full, connected sockets get no grace: they lose only their virtual addresses.
			awaited := inFlight && time.Since(k.missingSince) < inFlightGrace && (k.fd >= 0 || !crowded)
			if !hidden && !awaited {
				w.sockets.remove(k)
			}
		}
		w.bg.driver.Wake()
	}
	w.lastHandles, w.lastSockets = w.handles.count, len(w.sockets.byInode)
}

func (w *sweeper) lostSockets(held map[uint64]guestFD) (lost []*socket) {
	now := time.Now()
	for ino, k := range w.sockets.byInode {
		if h, ok := held[ino]; ok || k.internal {
			k.holder, k.missingSince = h, time.Time{}
			continue
		}
		if k.missingSince.IsZero() {
			k.missingSince = now
		}
		lost = append(lost, k)
	}
	return lost
}

func (w *sweeper) anyInFlight(held map[uint64]guestFD) bool {
	for ino, h := range held {
		if k := w.sockets.byInode[ino]; (k == nil || k.family == unix.AF_UNIX) && h.info().Int("scm_fds") > 0 {
			return true
		}
	}
	return false
}

// sweepSoon starts the timer, or ends its back-off.
func (w *sweeper) sweepSoon() {
	if w.period != firstSweep {
		w.sweepAfter(firstSweep)
	}
}

func (w *sweeper) sweepAfter(period time.Duration) {
	w.stop()
	w.period, w.timer = period, time.AfterFunc(period, func() { w.bg.post(w.sweepOnTimer) })
}

// sweepOnTimer resets the waiting clients of listeners that were closed, and frees an idle
// sandbox's handles.
func (w *sweeper) sweepOnTimer() {
	suspect, watching := false, false
	for _, k := range w.sockets.byInode {
		if k.fd < 0 || k.internal {
			continue
		}
		watching = true
		suspect = suspect || !k.isWhereLastSeen()
		if len(k.expected) > 0 {
			w.checkListener(k)
		}
	}
	if suspect {
		w.sweep()
	}
	w.bg.driver.SocketsChanged()
	if !watching {
		w.period = 0
		return
	}
	w.sweepAfter(min(2*max(w.period, firstSweep), slowestSweep))
}

func (w *sweeper) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
