package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestRecentOutput(t *testing.T) {
	sb, ctx := harness.New(t, bvisor.Config{Timeout: time.Millisecond}), harness.Context(t)
	cmd := sb.Shell(ctx, "echo one; read x; echo two >&2; read x; head -c 3000000 /dev/zero; echo 0123456789")
	cmd.KeepRecent, cmd.Timeout = 8, bvisor.NoTimeout
	input, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	read := func(since int64, timeout time.Duration) string {
		t.Helper()
		out, err := cmd.RecentOutput(ctx, since, timeout)
		must(t, err)
		return fmt.Sprintf("%d dropped, %s, next %d, %v", out.Dropped, out.Data, out.Next, out.Ended)
	}
	equal(t, "the start", read(0, harness.Patience), "0 dropped, one\n, next 4, false")
	equal(t, "a read that runs out of time", read(4, 20*time.Millisecond), "0 dropped, , next 4, false")
	_, _ = io.WriteString(input, "\n")
	equal(t, "a read that waits", read(4, bvisor.NoTimeout), "0 dropped, two\n, next 8, false")
	equal(t, "all of it again", read(0, 0), "0 dropped, one\ntwo\n, next 8, false")

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = cmd.RecentOutput(ended, 8, harness.Patience)
	equal(t, "with a context that has ended", errors.Is(err, context.Canceled), true)
	_, err = cmd.RecentOutput(ctx, 9, 0)
	contains(t, "past the end", fmt.Sprint(err), "outside the 8 bytes")

	must(t, input.Close())
	must(t, cmd.Wait())
	equal(t, "the end", read(3000019, harness.Patience), "0 dropped, , next 3000019, true")
	equal(t, "what is kept", read(8, 0), "3000003 dropped, 3456789\n, next 3000019, true")

	for size, want := range map[int]string{-1: "the most is 64 MiB", 64<<20 + 1: "the most is 64 MiB"} {
		cmd := sb.Command(ctx, "true")
		cmd.KeepRecent = size
		contains(t, "a bad size", fmt.Sprint(cmd.Start()), want)
	}
}
