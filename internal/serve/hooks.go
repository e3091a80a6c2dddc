package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor"
)

func (s *server) addHook(h *bvisor.Hooks, name string, sandbox uint64) error {
	ask := func(ctx context.Context, question map[string]any) error {
		payload, _ := json.Marshal(question)
		return s.ask(ctx, sandbox, name, payload)
	}
	switch name {
	case "exec":
		h.Exec = func(ctx context.Context, e bvisor.ExecRequest) error {
			return ask(ctx, map[string]any{"pid": e.PID, "path": text(e.Path), "dir": text(e.Dir), "args": asTexts(e.Args)})
		}
	case "connect":
		h.Connect = func(ctx context.Context, c bvisor.ConnectRequest) error {
			return ask(ctx, map[string]any{"pid": c.PID, "network": c.Network, "address": text(c.Address)})
		}
	case "request":
		h.Request = func(ctx context.Context, r bvisor.HTTPRequest) error { return ask(ctx, describeRequest(r)) }
	case "response":
		h.Response = func(r bvisor.HTTPResponse) {
			response := describeRequest(r.HTTPRequest)
			response["status"] = r.Status
			_ = ask(s.ctx, response) // the request is past refusing
		}
	case "trace":
		h.Trace = func(call bvisor.Syscall) {
			var line bytes.Buffer
			logger := zerolog.New(&line)
			logger.Log().EmbedObject(call).Str("text", call.String()).Send()
			_ = s.ask(s.ctx, sandbox, name, line.Bytes()) // the call has been answered already
		}
	default:
		return fmt.Errorf("unknown hook %q; the hooks are exec, connect, request, response and trace", name)
	}
	return nil
}

// ask sends a hook's request to the client. It returns an error if the client refuses.
func (s *server) ask(ctx context.Context, sandbox uint64, hook string, payload []byte) error {
	if len(payload) > maxPayload {
		return errors.New("the request is too large to ask about")
	}
	answer := make(chan text, 1)
	s.mutex.Lock()
	s.asked++
	id := s.asked
	s.questions[id] = answer
	s.mutex.Unlock()
	s.out.send(outgoing{Question: id, Sandbox: sandbox, Hook: hook}, payload)
	select {
	case refusal := <-answer:
		if refusal != "" {
			return errors.New(string(refusal))
		}
		return nil
	case <-ctx.Done():
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.questions, id)
		return ctx.Err()
	}
}
