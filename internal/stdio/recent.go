package stdio

import (
	"context"
	"sync"
)

// Recent is a writer that keeps the end of a stream, for any number of readers. It never blocks.
type Recent struct {
	mutex   sync.Mutex
	limit   int
	ring    []byte // the byte at offset n is at n % limit; it grows as far as limit
	written int64
	ended   bool
	changed chan struct{} // closed at the next change, if anyone waits for it
}

// NewRecent returns a Recent that keeps at most limit bytes, which must be positive.
func NewRecent(limit int) *Recent { return &Recent{limit: limit} }

func (r *Recent) Write(p []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	grown := min(len(p), r.limit-len(r.ring))
	r.ring, r.written = append(r.ring, p[:grown]...), r.written+int64(grown)
	for rest := p[grown:]; len(rest) > 0; {
		n := copy(r.ring[r.written%int64(r.limit):], rest)
		rest, r.written = rest[n:], r.written+int64(n)
	}
	r.wake()
	return len(p), nil
}

func (r *Recent) end() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.ended = true
	r.wake()
}

func (r *Recent) wake() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Await returns once the stream is longer than offset, or it has ended, or ctx has.
func (r *Recent) Await(ctx context.Context, offset int64) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for r.written <= offset && !r.ended && ctx.Err() == nil {
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mutex.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		r.mutex.Lock()
	}
}

// Since returns a copy of what is kept from offset on, the stream's length so far, and whether it has ended.
func (r *Recent) Since(offset int64) (data []byte, length int64, ended bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	count := int(min(max(r.written-offset, 0), int64(len(r.ring))))
	data = make([]byte, count)
	n := copy(data, r.ring[(r.written-int64(count))%int64(r.limit):])
	copy(data[n:], r.ring)
	return data, r.written, r.ended
}
