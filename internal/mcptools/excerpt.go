package mcptools

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxText is how much of a stream, a file or a list one result holds.
const maxText = 32 << 10

// excerpt keeps the start and the end of what is written to it. A build's error is usually last.
type excerpt struct {
	head, tail []byte
	total      int64
}

func (e *excerpt) Write(p []byte) (int, error) {
	const half = maxText / 2
	n := min(len(p), half-len(e.head))
	e.head, e.tail = append(e.head, p[:n]...), append(e.tail, p[n:]...)
	e.tail = e.tail[max(0, len(e.tail)-half):]
	e.total += int64(len(p))
	return len(p), nil
}

func (e *excerpt) String() string {
	if missing := e.total - int64(len(e.head)+len(e.tail)); missing > 0 {
		return fmt.Sprintf("%s\n[%d bytes cut]\n%s", e.head, missing, e.tail)
	}
	return string(e.head) + string(e.tail)
}

func (e *excerpt) section(title string) string {
	if e.total == 0 {
		return ""
	}
	return title + ":\n" + strings.TrimSuffix(e.String(), "\n") + "\n"
}

// wholeRunes returns the last position up to n that is not inside a character.
func wholeRunes(data []byte, n int) int {
	for back := range utf8.UTFMax {
		if utf8.RuneStart(data[n-back]) {
			return n - back
		}
	}
	return n
}

// withoutPartialRune drops the start of a character from the end of data.
func withoutPartialRune(data []byte) []byte {
	for n := len(data) - 1; n >= max(0, len(data)-utf8.UTFMax); n-- {
		if utf8.RuneStart(data[n]) && !utf8.FullRune(data[n:]) {
			return data[:n]
		}
	}
	return data
}
