// Package serve hosts sandboxes for a client in another process. docs/protocol.md is its specification.
package serve

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	protocolVersion = 1
	maxHeader       = 16 << 20
	maxPayload      = 1 << 20
)

// incoming is the header of any frame from the client.
type incoming struct {
	ID     uint64 `json:"id"`
	Cancel uint64 `json:"cancel"`

	Stream uint64 `json:"stream"`
	End    bool   `json:"end"`
	Close  bool   `json:"close"`
	Credit uint32 `json:"credit"`

	Answer uint64 `json:"answer"`
	Refuse text   `json:"refuse"`

	Input  uint64 `json:"input"`
	Output uint64 `json:"output"`
	Stderr uint64 `json:"stderr"`

	raw, payload []byte
}

// outgoing is the header of any frame to the client.
type outgoing struct {
	Protocol int    `json:"protocol,omitempty"`
	Version  string `json:"version,omitempty"`
	Fatal    string `json:"fatal,omitempty"`
	Ended    uint64 `json:"ended,omitempty"`

	ID      uint64   `json:"id,omitempty"`
	Started string   `json:"started,omitempty"`
	More    bool     `json:"more,omitempty"`
	Error   *failure `json:"error,omitempty"`

	Stream uint64 `json:"stream,omitempty"`
	End    bool   `json:"end,omitempty"`
	Close  bool   `json:"close,omitempty"`
	Credit int    `json:"credit,omitempty"`

	Question uint64 `json:"question,omitempty"`
	Sandbox  uint64 `json:"sandbox,omitempty"`
	Hook     string `json:"hook,omitempty"`
}

// readFrame gives io.EOF only between frames.
func readFrame(r io.Reader) (*incoming, error) {
	var lengths [8]byte
	if _, err := io.ReadFull(r, lengths[:]); err != nil {
		return nil, err
	}
	header, payload := binary.BigEndian.Uint32(lengths[:]), binary.BigEndian.Uint32(lengths[4:])
	if header > maxHeader || payload > maxPayload {
		return nil, fmt.Errorf("a frame has a header of %d bytes and a payload of %d; the limits are %d and %d", header, payload, maxHeader, maxPayload)
	}
	data := make([]byte, header+payload)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, errors.Join(io.ErrUnexpectedEOF, errors.New("the input ends inside a frame"))
	}
	frame := &incoming{raw: data[:header], payload: data[header:]}
	if err := json.Unmarshal(frame.raw, frame); err != nil {
		return nil, fmt.Errorf("a frame's header is not valid: %w", err)
	}
	return frame, nil
}

// sender writes whole frames.
type sender struct {
	mutex sync.Mutex
	to    io.Writer
	buf   []byte
}

// send has no error to report: if the client has gone, its input ends too.
func (s *sender) send(header outgoing, payload []byte) {
	encoded, _ := json.Marshal(header)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.buf = binary.BigEndian.AppendUint32(s.buf[:0], uint32(len(encoded)))
	s.buf = binary.BigEndian.AppendUint32(s.buf, uint32(len(payload)))
	s.buf = append(append(s.buf, encoded...), payload...)
	_, _ = s.to.Write(s.buf)
}
