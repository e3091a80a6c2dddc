// Package units reads and writes sizes as people type them.
package units

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Every unit is a power of 1024, however it is spelt, as in Docker's flags.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

func unitOf(suffix string) (bytes int64, ok bool) {
	switch suffix {
	case "b", "byte", "bytes":
		return 1, true
	case "k", "kb", "ki", "kib":
		return KiB, true
	case "", "m", "mb", "mi", "mib":
		return MiB, true
	case "g", "gb", "gi", "gib":
		return GiB, true
	case "t", "tb", "ti", "tib":
		return TiB, true
	}
	return 0, false
}

// ParseSize returns the bytes in a size such as 512M, 2g or "1.5 GiB". A bare number is megabytes.
func ParseSize(text string) (int64, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	suffix := strings.TrimLeft(lower, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(lower, suffix), 64)
	unit, ok := unitOf(strings.TrimSpace(suffix))
	if !ok || errors.Is(err, strconv.ErrSyntax) {
		return 0, fmt.Errorf("%q is not a size: write 512M, 2g, 1.5GiB or a number of megabytes", text)
	}
	// Rounding up keeps a tiny size from becoming zero, which callers take for "not set".
	bytes := math.Ceil(number * float64(unit))
	if bytes >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is too large a size", text)
	}
	return int64(bytes), nil
}

// FormatSize writes bytes to one decimal place, in a form that ParseSize reads.
func FormatSize(bytes int64) string {
	for i, unit := range []int64{TiB, GiB, MiB, KiB} {
		if bytes >= unit {
			number := strconv.FormatFloat(float64(bytes)/float64(unit), 'f', 1, 64)
			return strings.TrimSuffix(number, ".0") + " " + "TGMK"[i:i+1] + "iB"
		}
	}
	return strconv.FormatInt(bytes, 10) + " B"
}
