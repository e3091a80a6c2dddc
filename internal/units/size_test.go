package units

import (
	"strconv"
	"strings"
	"testing"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"256": 256 * MiB, "0": 0, "0.5": 512 * KiB, ".5g": 512 * MiB, "512M": 512 * MiB, "512mb": 512 * MiB,
		"2g": 2 * GiB, "1.5GiB": 1536 * MiB, " 1.5 GB ": 1536 * MiB, "4Gi": 4 * GiB, "64k": 64 * KiB,
		"1T": TiB, "100b": 100, "100 bytes": 100, "0.0000001k": 1,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseSizeNamesNonsense(t *testing.T) {
	for _, text := range []string{
		"", " ", "lots", "M", ".", "-1", "-5M", "+5", "1.2.3", "1,5g", "1e3", "0x10", "NaN", "inf", "5x", "5 m b",
		"50%", "1g512m", "9999999999999", "8388608T", strings.Repeat("9", 400), "5\x1b[2J",
	} {
		if got, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("ParseSize(%q) = %d, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestFormatSizeIsReadBack(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 1023: "1023 B", KiB: "1 KiB", 256 * MiB: "256 MiB", 1536 * MiB: "1.5 GiB", 3 * TiB: "3 TiB"} {
		got := FormatSize(bytes)
		if back, err := ParseSize(got); got != want || back != bytes || err != nil {
			t.Errorf("FormatSize(%d) = %q, read back as %d, %v; want %q", bytes, got, back, err, want)
		}
	}
}
