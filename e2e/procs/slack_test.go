package procs_test

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// Init starts with more timer slack than the embedder has. Neither the embedder nor a guest may be left with that.
func TestGuestsHaveTheCallersTimerSlack(t *testing.T) {
	const slack = 70_000
	runtime.LockOSThread() // for good, so the thread ends with the test
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, slack, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	sb := sandbox(t)
	if after, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); after != slack {
		t.Errorf("the caller's slack is now %d (%v)", after, err)
	}
	expect(t, sb, python(t, `
import ctypes
GET, SET, prctl = 30, 29, ctypes.CDLL(None).prctl
first = prctl(GET, 0, 0, 0, 0)
prctl(SET, 0, 0, 0, 0)  # back to the default
print(first, prctl(GET, 0, 0, 0, 0))`), "70000 70000")
}
