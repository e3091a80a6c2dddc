package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Terminal is the user's side of a real pty.
type Terminal struct {
	t             testing.TB
	master, slave *os.File

	mu     sync.Mutex
	screen []byte
	seen   int // How much of screen Expect has consumed.
}

// StartOnTerminal starts cmd in a new session, whose controlling terminal is a
// new pty of 24 rows by 80 columns. When the test ends, that is hung up.
func StartOnTerminal(t testing.TB, cmd *exec.Cmd) *Terminal {
	t.Helper()
	term := &Terminal{t: t}
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	term.check(err)
	term.master = master
	var number uint32
	term.control(func(fd int) error { return unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0) })
	term.control(func(fd int) (err error) { number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN); return err })
	term.slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	term.check(err)
	term.Resize(24, 80)

	cmd.Stdin, cmd.Stdout, cmd.Stderr = term.slave, term.slave, term.slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	term.check(cmd.Start())
	go term.record()
	t.Cleanup(func() {
		term.HangUp()
		_ = cmd.Process.Kill() // The test may have waited already.
		_ = cmd.Wait()
	})
	return term
}

func (term *Terminal) record() {
	buf := make([]byte, 4096)
	for {
		n, err := term.master.Read(buf)
		if err != nil {
			return
		}
		term.mu.Lock()
		term.screen = append(term.screen, buf[:n]...)
		term.mu.Unlock()
	}
}

// Type presses keys.
func (term *Terminal) Type(keys string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	term.check(err)
}

// Expect waits for text to appear after what the last call found, and returns
// what came between the two.
func (term *Terminal) Expect(text string) string {
	term.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		term.mu.Lock()
		screen := term.screen
		term.mu.Unlock()
		if before, _, found := bytes.Cut(screen[term.seen:], []byte(text)); found {
			term.seen += len(before) + len(text)
			return string(before)
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("%q did not appear in %q, after %q", text, screen[term.seen:], screen[:term.seen])
		}
	}
}

// Resize changes the size of the window.
func (term *Terminal) Resize(rows, cols uint16) {
	term.t.Helper()
	term.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols})
	})
}

// Modes returns the terminal's current modes.
func (term *Terminal) Modes() unix.Termios {
	term.t.Helper()
	var modes *unix.Termios
	term.control(func(fd int) (err error) { modes, err = unix.IoctlGetTermios(fd, unix.TCGETS); return err })
	return *modes
}

// HangUp closes the window.
func (term *Terminal) HangUp() {
	term.master.Close()
	term.slave.Close()
}

func (term *Terminal) control(call func(fd int) error) {
	term.t.Helper()
	raw, err := term.master.SyscallConn()
	term.check(err)
	term.check(raw.Control(func(fd uintptr) { err = call(int(fd)) }))
	term.check(err)
}

func (term *Terminal) check(err error) {
	term.t.Helper()
	if err != nil {
		term.t.Fatalf("terminal: %v", err)
	}
}
