// Package network_test checks a sandbox's network from the outside.
//
// Run as root, the tests move into a network namespace of their own, joined to
// a second one that plays the Internet, so not even a broken sandbox can reach a
// real host. Run by an ordinary user, they use loopback alone.
package network_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/e2e/harness/setting"
)

const (
	host4, host6     = "198.51.100.1", "2001:db8::1"
	remote4, remote6 = "198.51.100.2", "2001:db8::2"
	otherRemote4     = "198.51.100.3"
	// hostRange is local to the host by a route, and on no interface.
	hostRange = "198.51.100.128"

	envRemote = "BVISOR_TEST_REMOTE"
)

func TestMain(m *testing.M) {
	setting.Enter()
	if harness.Setting() == "" && os.Geteuid() == 0 {
		// Building the command may need modules, and later there is no route.
		_ = exec.Command("go", "list", "-deps", "github.com/bvisor/bvisor/cmd/bvisor").Run()
		if err := makeNamespaces(); err != nil {
			fmt.Println("no remote host for the tests:", err)
		} else if err := replaceNameService(); err != nil {
			fmt.Println("no resolv.conf for the tests:", err)
		}
	}
	harness.Main(m, harness.WithLayersOff)
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}

// makeNamespaces moves this thread, and so the runs that it starts, into the
// "host" namespace. Another thread stays in the remote one, and hands its
// sockets to whoever asks.
func makeNamespaces() error {
	if _, err := exec.LookPath("ip"); err != nil {
		return err
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	const name = "@bvisor-test-remote"
	requests, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		return err
	}
	hostThread, ready := unix.Gettid(), make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			err = ip(fmt.Sprint("link add remote type veth peer name host netns ", hostThread),
				"addr add "+remote4+"/25 dev remote", "addr add "+otherRemote4+"/25 dev remote",
				"addr add "+remote6+"/64 dev remote nodad", "link set remote up", "link set lo up")
		}
		ready <- err
		for err == nil {
			// Each asker gets one socket of each kind.
			stream, err1 := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			datagram, err2 := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
			if err = errors.Join(err1, err2); err == nil {
				err = errors.Join(handOut(requests, stream, datagram), unix.Close(stream), unix.Close(datagram))
			}
		}
	}()
	if err := ip("link set lo up"); err != nil {
		return err
	}
	if err := <-ready; err != nil {
		return err
	}
	if err := ip("addr add "+host4+"/25 dev host", "addr add "+host6+"/64 dev host nodad",
		"link set host up", "route add local "+hostRange+"/25 dev lo"); err != nil {
		return err
	}
	return os.Setenv(envRemote, name)
}

// handOut gives descriptors to the next process that asks.
func handOut(requests *net.UnixListener, fds ...int) error {
	conn, err := requests.AcceptUnix()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil) // the asker sees a failure
	return nil
}

// askFor gets the first descriptor from handOut.
func askFor(t testing.TB, address string) *os.File { return askForOne(t, address, 0) }

func askForOne(t testing.TB, address string, index int) *os.File {
	t.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
	check(t, err)
	defer func() { _ = conn.Close() }()
	control := make([]byte, unix.CmsgSpace(8))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	check(t, err)
	messages, err := unix.ParseSocketControlMessage(control[:n])
	check(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	check(t, err)
	for i, fd := range fds {
		if i != index {
			check(t, unix.Close(fd))
		}
	}
	return os.NewFile(uintptr(fds[index]), address)
}

func hasRemote() bool { return os.Getenv(envRemote) != "" }

func requireRemote(t testing.TB) {
	t.Helper()
	if !hasRemote() {
		harness.Missing(t, "a remote host, which takes root and iproute2,")
	}
}

// listenRemoteUDP binds a port on every address of the remote host.
func listenRemoteUDP(t testing.TB) net.PacketConn {
	t.Helper()
	requireRemote(t)
	file := askForOne(t, os.Getenv(envRemote), 1)
	defer func() { _ = file.Close() }()
	check(t, unix.Bind(int(file.Fd()), &unix.SockaddrInet6{}))
	conn, err := net.FilePacketConn(file)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// listenRemote listens on every address of the remote host.
func listenRemote(t testing.TB, backlog int) net.Listener {
	t.Helper()
	requireRemote(t)
	file := askFor(t, os.Getenv(envRemote))
	defer func() { _ = file.Close() }()
	check(t, unix.Listen(int(file.Fd()), backlog))
	l, err := net.FileListener(file)
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}
