package serve

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

func frame(header string, payload []byte) []byte {
	data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(header))), uint32(len(payload)))
	return append(append(data, header...), payload...)
}

type client struct {
	*testing.T
	to     io.WriteCloser
	frames chan *incoming
	ended  chan error
}

func connect(t *testing.T) *client {
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	c := &client{t, clientOut, make(chan *incoming, 4096), make(chan error, 1)}
	go func() {
		err := Serve(context.Background(), serverIn, serverOut, "test")
		_, _ = serverIn.Close(), serverOut.Close()
		c.ended <- err
		close(c.ended)
	}()
	go func() {
		defer close(c.frames)
		for f, err := readFrame(clientIn); err == nil; f, err = readFrame(clientIn) {
			c.frames <- f
		}
	}()
	t.Cleanup(func() {
		_ = c.to.Close()
		<-c.ended
	})
	c.expect(`{"protocol":1,"version":"test"}`)
	return c
}

func (c *client) send(header string, args ...any) {
	_, _ = c.to.Write(frame(fmt.Sprintf(header, args...), nil))
}

// expect skips to a header that holds text. It returns its payload, and the data of the streams on the way.
func (c *client) expect(text string) (payload string, streams map[uint64]string) {
	c.Helper()
	streams = map[uint64]string{}
	var seen []string
	for {
		select {
		case f := <-c.frames:
			if f == nil {
				c.Fatalf("the server ended before %s; it sent %q", text, seen)
				return "", nil
			}
			if streams[f.Stream] += string(f.payload); strings.Contains(string(f.raw), text) {
				return string(f.payload), streams
			}
			seen = append(seen, string(f.raw))
		case <-time.After(time.Minute):
			c.Fatalf("no %s among %q", text, seen)
		}
	}
}

func TestRequestsMayFollowNewAtOnce(t *testing.T) {
	c := connect(t)
	c.send(`{"id":1,"op":"new","sandbox":7,"config":{"base_env":["LANG=x","SECRET=y"],"max_output":9}}`)
	c.send(`{"id":2,"op":"run","sandbox":7,"argv":["sh","-c","printf $LANG$SECRET$0; cat; exit 3","\udcff"],"input":1,"output":2,"capture":true}`)
	_, _ = c.to.Write(frame(`{"stream":1,"end":true}`, []byte("0123456789")))
	result, streams := c.expect(`{"id":2}`)
	if streams[2] != "x\xff0123456" || !strings.Contains(result, `"exit_code":3`) || !strings.Contains(result, `"stdout_truncated":true`) {
		t.Errorf("output %q, result %s", streams[2], result)
	}
}

func TestAStreamWithNoCreditStallsOnlyItsCommand(t *testing.T) {
	c := connect(t)
	c.send(`{"id":1,"op":"new","sandbox":1}`)
	c.send(`{"id":2,"op":"run","sandbox":1,"script":"head -c 3000000 /dev/zero","output":1}`)
	got := 0
	for got < window {
		data, _ := c.expect(`{"stream":1}`)
		got += len(data)
	}
	c.send(`{"id":3,"op":"run","sandbox":1,"script":"echo other","output":2}`)
	if _, streams := c.expect(`{"id":3}`); got+len(streams[1]) != window || streams[2] != "other\n" {
		t.Fatalf("%d bytes came on a credit of %d, and the other command wrote %q", got+len(streams[1]), window, streams[2])
	}
	c.send(`{"stream":1,"credit":5000000}`)
	if _, streams := c.expect(`{"id":2}`); got+len(streams[1]) != 3000000 {
		t.Errorf("got %d bytes", got+len(streams[1]))
	}
}

func TestErrorsHaveCodes(t *testing.T) {
	c := connect(t)
	c.send(`{"id":1,"op":"new","sandbox":1}`)
	c.send(`{"id":2,"op":"new","sandbox":2,"config":{"hide":["/"]}}`)
	for i, test := range [][2]string{
		{`"op":"stat","sandbox":1,"path":"/missing\udc80"`, `"errno":2,"path":"/missing\udc80"`},
		{`"op":"run","sandbox":1,"argv":["/missing"]`, `"code":"start"`},
		{`"op":"stat","sandbox":2,"path":"/"`, `"code":"invalid","message":"cannot hide`},
		{`"op":"stat","sandbox":3,"path":"/"`, `"code":"closed"`},
		{`"op":"read_file","sandbox":1,"path":"/"`, `lacks a stream`},
		{`"op":"stat","sandbox":1,"path":5`, `"code":"invalid"`},
		{`"op":"fly"`, `unknown operation`},
	} {
		c.send(`{"id":%d,%s}`, 10+i, test[0])
		c.expect(test[1])
	}
}

func TestBreakingTheProtocolIsFatal(t *testing.T) {
	waiting := frame(`{"id":2,"op":"wait","sandbox":1,"input":1,"output":2}`, nil)
	full := frame(`{"stream":1}`, make([]byte, maxPayload))
	for cause, data := range map[string][]byte{
		"the limits are":       {0xff, 0, 0, 0, 0, 0, 0, 0},
		"not valid":            frame(`{`, nil),
		"has no id":            frame(`{}`, nil),
		"request 2 is already": waiting,
		"sandbox 1 already":    frame(`{"id":3,"op":"new","sandbox":1}`, nil),
		"flows the other way":  frame(`{"stream":2}`, []byte("x")),
		"more than its credit": bytes.Repeat(full, 2),
	} {
		c := connect(t)
		c.send(`{"id":1,"op":"new","sandbox":1}`)
		_, _ = c.to.Write(waiting)
		_, _ = c.to.Write(data)
		if c.expect(cause); <-c.ended == nil {
			t.Errorf("%s: the server reported no error", cause)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(frame(`{"id":1,"op":"run","argv":["a\udc80\ud83d\ude00\n"],"config":{"limits":{"cpus":1}},"timeout_ms":1e300}`, []byte("x")))
	f.Add(frame(`{"stream":1,"credit":4294967295,"refuse":"\ud800\u"}`, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := readFrame(bytes.NewReader(data))
		if errors.Is(err, io.EOF) != (len(data) == 0) {
			t.Fatalf("%d bytes gave %v", len(data), err)
		}
		if err != nil {
			return
		}
		if !bytes.HasPrefix(data, frame(string(got.raw), got.payload)) {
			t.Fatal("the frame is not what was sent")
		}
		var decoded fields
		if json.Unmarshal(got.raw, &decoded) == nil && decoded.TimeoutMS > 0 && decoded.TimeoutMS.duration() <= 0 {
			t.Fatalf("a timeout of %v became %v", decoded.TimeoutMS, decoded.TimeoutMS.duration())
		}
	})
}

func FuzzTextKeepsEveryByte(f *testing.F) {
	for _, seed := range []string{"", "plain", "\xff\xfe", "\"\\\n\x00", "\U0001F600\uFFFD", "\xed\xb2\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var back text
		encoded, err := json.Marshal(text(data))
		if err = errors.Join(err, json.Unmarshal(encoded, &back)); err != nil || back != text(data) {
			t.Fatalf("%q became %s and then %q: %v", data, encoded, back, err)
		}
	})
}
