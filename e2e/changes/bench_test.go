package changes

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// BenchmarkManyFiles works on 30,000 new files of 1 kB. Native is cp -a of the same tree.
func BenchmarkManyFiles(b *testing.B) {
	dir, sb := project(b, "", "")
	for i := range 30_000 {
		if i%100 == 0 {
			must(b, sb.MkdirAll(fmt.Sprint("tree/", i/100), 0o755))
		}
		must(b, sb.WriteFile(fmt.Sprint("tree/", i/100, "/", i), bytes.Repeat([]byte("some text\n"), 100), 0o644))
	}
	archive := export(b, sb)
	run := func(name string, once func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				once(b)
			}
		})
	}
	run("Changes", func(b *testing.B) { listed(b, sb, dir) })
	run("Diff", func(b *testing.B) { must(b, sb.Diff(b.Context(), io.Discard, ".")) })
	run("Export", func(b *testing.B) { must(b, sb.Export(b.Context(), io.Discard)) })
	run("Import", func(b *testing.B) { imported(b, dir, archive) })
	run("Apply", func(b *testing.B) {
		b.StopTimer()
		harness.Native(b, dir, "rm -rf tree")
		fork, err := sb.Fork(b.Context())
		must(b, err)
		b.StartTimer()
		apply(b, fork, dir, bvisor.ApplyOptions{})
		b.StopTimer()
		must(b, fork.Close())
		b.StartTimer()
	})
	run("Native", func(b *testing.B) { harness.Native(b, dir, `cp -a tree "$(mktemp -dp .)"`) })
}
