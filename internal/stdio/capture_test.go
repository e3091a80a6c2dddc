package stdio

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCaptureKeepsTheStartOrTheEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		limit := OutputLimit{Bytes: random.IntN(20), KeepEnd: random.IntN(2) == 0}
		capture := NewCapture(limit)
		var all []byte
		for range 8 {
			part := make([]byte, random.IntN(1+random.IntN(50)))
			for i := range part {
				part[i] = byte(random.Uint32())
			}
			_, _ = capture.Write(part)
			all = append(all, part...)
			want := all[:min(len(all), limit.Bytes)]
			if limit.KeepEnd {
				want = all[len(all)-len(want):]
			}
			if got, truncated := capture.Bytes(); !bytes.Equal(got, want) || truncated != (len(all) > limit.Bytes) {
				t.Fatalf("%+v of %x: got %x, truncated %v", limit, all, got, truncated)
			}
		}
	}
}
