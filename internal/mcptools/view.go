package mcptools

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxImage is how many bytes of images one result holds. In base64 it is 5 MiB, which is the most that models take.
	maxImage = 5 << 20 * 3 / 4
	// maxShownLine is how many bytes of one line are shown.
	maxShownLine = 2000
	// maxScanned is how far into a file a line is looked for.
	maxScanned = 1 << 30
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type viewInput struct {
	Path      string `json:"path"`
	StartLine uint32 `json:"start_line,omitempty" jsonschema:"the first line to show, counting from 1"`
	EndLine   uint32 `json:"end_line,omitempty" jsonschema:"the last line to show; by default, as many as fit"`
}

func (t tools) viewFile(ctx context.Context, in viewInput) (string, []mcp.Content, error) {
	t.files.RLock()
	defer t.files.RUnlock()
	file, err := t.sb.Open(in.Path)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = file.Close() }()
	limited := &io.LimitedReader{R: file, N: maxScanned}
	reader := bufio.NewReaderSize(limited, 64<<10)
	start, err := reader.Peek(512)
	switch kind := http.DetectContentType(start); {
	case err != nil && err != io.EOF:
		return "", nil, err
	case slices.Contains(imageTypes, kind):
		data, err := io.ReadAll(io.LimitReader(reader, maxImage+1))
		if len(data) > maxImage {
			return "", nil, fmt.Errorf("the image is larger than %d KiB; make a smaller copy, and view that", maxImage>>10)
		}
		return fmt.Sprintf("%s, %d bytes", kind, len(data)), []mcp.Content{&mcp.ImageContent{Data: data, MIMEType: kind}}, err
	case bytes.IndexByte(start, 0) >= 0:
		return "", nil, fmt.Errorf("the file is neither text nor a PNG, JPEG, GIF or WebP image; it looks like %s", kind)
	}
	text, err := numberLines(ctx, reader, max(int(in.StartLine), 1), int(in.EndLine))
	if limited.N == 0 {
		return "", nil, fmt.Errorf("those lines are over %d GiB into the file; use read_file with an offset", maxScanned>>30)
	}
	return text, nil, err
}

// numberLines shows the lines from first to last, as far as they fit. A last of 0 is the end.
func numberLines(ctx context.Context, from *bufio.Reader, first, last int) (string, error) {
	if last != 0 && last < first {
		return "", fmt.Errorf("end_line, %d, is before start_line, %d", last, first)
	}
	var text, line []byte
	for number := 1; last == 0 || number <= last; number++ {
		var err error
		switch line, err = readShortLine(from, line[:0]); {
		case err == io.EOF && number <= first && first > 1:
			return "", fmt.Errorf("the file has only %d lines", number-1)
		case err == io.EOF:
			return cmp.Or(string(text), "(empty)"), nil
		case cmp.Or(err, ctx.Err()) != nil:
			return "", cmp.Or(err, ctx.Err())
		case number < first:
			continue
		}
		longer := fmt.Appendf(text, "%d\t%s\n", number, line)
		if len(longer) > maxText {
			return fmt.Sprintf("%s[cut; read on with start_line %d]", text, number), nil
		}
		text = longer
	}
	return string(text), nil
}

// readShortLine appends the next line to buffer, without its newline. A long line is cut, and says so.
func readShortLine(from *bufio.Reader, buffer []byte) ([]byte, error) {
	for length := 0; ; {
		part, err := from.ReadSlice('\n')
		if err == io.EOF && length+len(part) > 0 {
			err = nil
		}
		part = bytes.TrimSuffix(part, []byte("\n"))
		buffer, length = append(buffer, part[:min(len(part), maxShownLine+1-len(buffer))]...), length+len(part)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case length > maxShownLine:
			n := wholeRunes(buffer, maxShownLine)
			return fmt.Appendf(buffer[:n], "[%d bytes cut]", length-n), err
		default:
			return buffer, err
		}
	}
}
