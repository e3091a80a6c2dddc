package egress

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// holdTime is how long the end of a body's last piece waits for the next piece.
const holdTime = 100 * time.Millisecond

// An echo is a form of a secret that must not reach a guest, and what a header gets in its place.
type echo struct{ text, placeholder string }

// echoes has the longest first, since one may contain another.
type echoes []echo

func (list *echoes) add(text, placeholder string) {
	if len(text) >= minSearchedSize && !slices.ContainsFunc(*list, func(e echo) bool { return e.text == text }) {
		*list = append(*list, echo{text, placeholder})
		slices.SortStableFunc(*list, func(a, b echo) int { return len(b.text) - len(a.text) })
	}
}

func (list echoes) replace(text string) string {
	for _, e := range list {
		text = strings.ReplaceAll(text, e.text, e.placeholder)
	}
	return text
}

func (list echoes) replaceInHeader(header http.Header) {
	for _, values := range header {
		for i := range values {
			values[i] = list.replace(values[i])
		}
	}
}

// A masker overwrites echoes in a stream with asterisks. The length stays the same, so
// Content-Length, ranges and WebSocket frames stay right.
//
// An echo may come in two pieces, so a masker can hold back the end of each piece. How much it holds
// must not depend on how much of a secret that matches: a guest that can have its own text sent
// back would learn the value, byte by byte, from where the pieces end.
type masker struct {
	echoes echoes
	out    io.Writer
	// holds is off where a message must arrive whole before the next is sent.
	holds bool

	mu     sync.Mutex
	window []byte // the end of what has been seen, which may be the start of an echo
	held   int    // how many of those bytes have not been written
	timer  *time.Timer
}

func (m *masker) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	written := len(m.window) - m.held
	data := append(m.window, p...)
	for _, e := range m.echoes {
		text := []byte(e.text)
		for at := 0; ; {
			i := bytes.Index(data[at:], text)
			if i < 0 {
				break
			}
			at += i + copy(data[at+i:], bytes.Repeat([]byte{'*'}, len(text)))
		}
	}
	// No echo has a control character, so an event or a line goes out at once.
	keep := 0
	for keep < min(len(data), len(m.echoes[0].text)-1) && data[len(data)-1-keep] >= ' ' {
		keep++
	}
	if m.held = 0; m.holds {
		m.held = min(keep, len(data)-written)
	}
	var err error
	if ready := data[written : len(data)-m.held]; len(ready) > 0 {
		_, err = m.out.Write(ready)
	}
	m.window = data[:copy(data, data[len(data)-keep:])]
	if m.timer != nil {
		m.timer.Reset(holdTime)
	} else if m.held > 0 {
		m.timer = time.AfterFunc(holdTime, m.release)
	}
	return len(p), err
}

// release writes what is held. Nothing is written after it, until the next Write.
func (m *masker) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil {
		m.timer.Stop()
	}
	if m.held > 0 {
		_, _ = m.out.Write(m.window[len(m.window)-m.held:]) // the guest has gone, or the next Write fails too
		m.held = 0
	}
}
