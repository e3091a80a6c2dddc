package stdio

import (
	"slices"
	"sync"
)

// OutputLimit says how much of a stream is kept, and which part.
type OutputLimit struct {
	Bytes int
	// KeepEnd keeps the last bytes, and not the first.
	KeepEnd bool
}

// Capture is a writer that keeps the start or the end of a stream, and discards the rest.
type Capture struct {
	mutex     sync.Mutex
	limit     OutputLimit
	data      []byte
	oldest    int // where the data starts, once it is full and used as a ring
	truncated bool
}

// NewCapture returns an empty Capture.
func NewCapture(limit OutputLimit) *Capture { return &Capture{limit: limit} }

func (c *Capture) Write(p []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	keep := min(len(p), c.limit.Bytes-len(c.data))
	c.data, c.truncated = append(c.data, p[:keep]...), c.truncated || keep < len(p)
	for rest := p[max(keep, len(p)-c.limit.Bytes):]; c.limit.KeepEnd && len(rest) > 0; {
		n := copy(c.data[c.oldest:], rest)
		rest, c.oldest = rest[n:], (c.oldest+n)%len(c.data)
	}
	return len(p), nil
}

// Bytes returns what was kept, and whether there was more. Later writes do not change the data.
func (c *Capture) Bytes() (data []byte, truncated bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.limit.KeepEnd {
		return slices.Concat(c.data[c.oldest:], c.data[:c.oldest]), c.truncated
	}
	return c.data, c.truncated
}
