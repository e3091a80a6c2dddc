package mcptools

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxLine = mcp.DefaultMaxLineLength
	// idWindow is how much of each end of an oversized line is searched for its id.
	idWindow = 512
)

// Clients put the id before or after the params.
var (
	idPattern  = `"id"\s*:\s*(-?[1-9]\d*|0|"[\w .:-]*")\s*`
	plainField = `"\w+"\s*:\s*"[^"\\]*"\s*`
	leadingID  = regexp.MustCompile(`^\s*\{\s*(?:` + plainField + `,\s*)*` + idPattern + `,`)
	trailingID = regexp.MustCompile(`,\s*` + idPattern + `(?:,\s*` + plainField + `)*\}\s*$`)
)

// Transport carries one message a line. Unlike the library's own, it answers a bad line with an error and
// goes on, since the end of the session is the end of the sandbox.
type Transport struct {
	In  io.Reader
	Out io.Writer
}

// Connect implements [mcp.Transport]. The input ends when ctx does.
func (t Transport) Connect(ctx context.Context) (mcp.Connection, error) {
	c := &connection{out: &lineWriter{w: t.Out}}
	checked, feed := io.Pipe()
	context.AfterFunc(ctx, func() { _ = feed.Close() })
	go func() { feed.CloseWithError(c.passGoodLines(feed, bufio.NewReaderSize(t.In, 64<<10))) }()
	var err error
	c.Connection, err = (&mcp.IOTransport{Reader: checked, Writer: c.out, MaxLineLength: -1}).Connect(ctx)
	return c, err
}

type connection struct {
	mcp.Connection
	out *lineWriter
}

// streamError is a failure of the streams themselves.
type streamError struct{ error }

func (e streamError) Unwrap() error { return e.error }

// Read goes on after the library refuses a message that decodes, such as a batch that uses an id twice.
func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := c.Connection.Read(ctx)
		if errors.Is(err, io.ErrClosedPipe) { // the library is closing the connection, and reports why only after an EOF
			return nil, io.EOF
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(streamError)) {
			return message, err
		}
		if err := c.refuse(nil, jsonrpc.CodeInvalidRequest, err); err != nil {
			return nil, err
		}
	}
}

func (c *connection) passGoodLines(to io.Writer, from *bufio.Reader) error {
	for {
		line, oversized, readErr := readLine(from)
		var err error
		switch line = bytes.Trim(line, " \t\r\n"); {
		case oversized:
			err = c.refuse(line, jsonrpc.CodeInvalidRequest, fmt.Errorf("the message is longer than %d MiB", maxLine>>20))
		case len(line) == 0:
		case !json.Valid(line):
			err = c.refuse(nil, jsonrpc.CodeParseError, errors.New("the line is not one JSON value"))
		default:
			if invalid := checkMessages(line); invalid != nil {
				err = c.refuse(line, jsonrpc.CodeInvalidRequest, invalid)
			} else {
				_, err = to.Write(append(line, '\n'))
			}
		}
		switch {
		case err != nil:
			return streamError{err}
		case readErr == io.EOF:
			return nil
		case readErr != nil:
			return streamError{readErr}
		}
	}
}

// readLine keeps only the start and the end of an oversized line.
func readLine(r *bufio.Reader) (line []byte, oversized bool, err error) {
	for {
		part, err := r.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxLine {
			line, oversized = append(line[:idWindow], line[len(line)-idWindow:]...), true
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, oversized, err
		}
	}
}

// checkMessages checks a message, or a batch of them.
func checkMessages(line []byte) error {
	var batch []json.RawMessage
	if line[0] != '[' || json.Unmarshal(line, &batch) != nil {
		batch = []json.RawMessage{line}
	}
	for _, message := range batch {
		if _, err := jsonrpc.DecodeMessage(message); err != nil {
			return err
		}
	}
	return nil
}

// refuse answers a line, with its id if that can be found, so that the client's call does not wait for ever.
func (c *connection) refuse(line []byte, code int64, cause error) error {
	id := json.RawMessage("null")
	if found := leadingID.FindSubmatch(line[:min(len(line), idWindow)]); found != nil {
		id = found[1]
	} else if found := trailingID.FindSubmatch(line[max(0, len(line)-idWindow):]); found != nil {
		id = found[1]
	}
	return json.NewEncoder(c.out).Encode(map[string]any{
		"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: code, Message: fmt.Sprintf("%.300s", cause)},
	})
}

// lineWriter keeps the library's lines and the refusals apart.
type lineWriter struct {
	mutex sync.Mutex
	w     io.Writer
}

func (l *lineWriter) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.w.Write(line)
}

func (*lineWriter) Close() error { return nil }
