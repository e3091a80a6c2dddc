package example

import (
	"os"
	"os/exec"
	"testing"
)

func TestScript(t *testing.T) {
	script := t.TempDir() + "/script"
	if err := os.WriteFile(script, []byte("#!/bin/sh\nprintf $1"), 0o755); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(script, "word").Output(); err != nil || string(out) != "word" {
		t.Fatalf("%q, %v", out, err)
	}
}

func TestWrong(t *testing.T) { t.Error("as it should") }
