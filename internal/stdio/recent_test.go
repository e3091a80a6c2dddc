package stdio

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestRecentIsTheEndOfTheStream(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range 200 {
		limit := 1 + random.IntN(20)
		recent, whole := NewRecent(limit), []byte{}
		for range 20 {
			part := make([]byte, random.IntN(1+random.IntN(3*limit)))
			_, _ = source.Read(part)
			_, _ = recent.Write(part)
			whole = append(whole, part...)
			offset := random.IntN(len(whole) + 1)
			want := whole[max(offset, len(whole)-limit):]
			if got, length, _ := recent.Since(int64(offset)); !bytes.Equal(got, want) || length != int64(len(whole)) {
				t.Fatalf("from %d of %d, keeping %d: got %x of %d, want %x", offset, len(whole), limit, got, length, want)
			}
		}
	}
}
