package mcptools

import (
	"errors"
	"io"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The library closes the connection after a failed write. The read that this ends must not hide that failure.
func TestClosedInputPipeReadsAsTheEnd(t *testing.T) {
	checked, _ := io.Pipe()
	c := &connection{out: &lineWriter{w: io.Discard}}
	var err error
	if c.Connection, err = (&mcp.IOTransport{Reader: checked, Writer: c.out}).Connect(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	_ = checked.Close() // the first step of the library's Close
	if _, err := c.Read(t.Context()); !errors.Is(err, io.EOF) {
		t.Errorf("Read returned %v, want io.EOF", err)
	}
}
