package environ

import (
	"os"
	"strings"
	"testing"
)

func TestMayHoldCredentials(t *testing.T) {
	for want, values := range map[bool][]string{
		true: {
			"https://me:decoy@example.com/x", "/lib:https://decoy@example.com", "https://example.com/x?sig=decoy", "me:decoy@example.com",
			"-Dstore.password=decoy", "-mod=mod -API_KEY=decoy", "cc --auth-token decoy", "Authorization: Basic decoy",
			"-----BEGIN PRIVATE KEY-----", "ghp_" + strings.Repeat("d", 36), "-ldflags=-X=main.v=decoy", `-O2 -DNAME="decoy"`, "-DN=12345678901",
			`-O2 "-DNAME=decoy"`, "-D'NAME=decoy'", "-asmflags=-DNAME=decoy", "/lib:ghp_" + strings.Repeat("d", 36),
		},
		false: {
			"", "/opt/tokenizer:/srv/keys/ca.pem", "/opt/openjdk@17", "/a/node@20:/b/python@3.12", "/home/My Secrets/venv", "src:lib", "ccache gcc",
			"-mod=mod -trimpath -tags=a,b", "-O2 -D_FORTIFY_SOURCE=2 -DNDEBUG -I/opt/auth/include", "*.example.com,example.org/a", "go1.26.0+auto",
		},
	} {
		for _, value := range values {
			if MayHoldCredentials(value) != want {
				t.Errorf("for %q it is not %v", value, want)
			}
		}
	}
}

func TestTheManualListsEveryVariable(t *testing.T) {
	manual, err := os.ReadFile("../../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range append(basic, toolchain...) {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("it lacks %s", name)
		}
	}
}
