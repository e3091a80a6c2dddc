package mcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestSecret(t *testing.T) {
	harness.Require(t, "curl")
	t.Setenv("KEY", "the real value")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Header.Get("Authorization") == "the real value", r.Header.Get("Authorization"))
	}))
	defer server.Close()
	_, call := connect(t, harness.Dir(t), "--allow-net", server.URL, "--secret", "KEY@"+server.URL)
	harness.SameLines(t, "exit code: 0\nstdout:\ntrue **************\n", call("run", arguments{"command": `curl -sH "Authorization: $KEY" ` + server.URL}))
}
