package egress

import (
	"crypto/x509"
	"encoding/pem"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const testValue = "sk-sk-0123456789"

func newMasker(out *strings.Builder, holds bool) *masker {
	return &masker{echoes: echoes{{text: testValue}}, out: out, holds: holds}
}

func TestMaskerFindsEchoesAcrossPieces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var text string
		for range 12 {
			text += []string{testValue, "sk-", "\n", "x", testValue[:15]}[random.IntN(5)]
		}
		var out strings.Builder
		m := newMasker(&out, true)
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 20))
			_, _ = m.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		m.release()
		if want := strings.ReplaceAll(text, testValue, strings.Repeat("*", len(testValue))); out.String() != want {
			t.Fatalf("%q gave %q", text, out.String())
		}
	}
}

func TestMaskerHoldsTheSameForAnyGuess(t *testing.T) {
	sent := func(text string) int {
		var out strings.Builder
		m := newMasker(&out, true)
		defer m.release()
		_, _ = m.Write([]byte(text))
		m.mu.Lock()
		defer m.mu.Unlock()
		return out.Len()
	}
	if right, wrong := sent("my guess is that it starts sk-s"), sent("my guess is that it starts zz-z"); right != wrong {
		t.Errorf("%d bytes were sent of a right guess, and %d of a wrong one", right, wrong)
	}
	if n := sent("data: sk-\n"); n != 10 {
		t.Errorf("only %d bytes of a whole line were sent", n)
	}
}

func TestMaskerThatCannotHoldMasksTheRest(t *testing.T) {
	var out strings.Builder
	m := newMasker(&out, false)
	_, _ = m.Write([]byte(testValue[:4]))
	_, _ = m.Write([]byte(testValue[4:]))
	if out.String() != "sk-s************" {
		t.Errorf("got %q", out.String())
	}
}

func TestAuthority(t *testing.T) {
	other, err := NewAuthority(&Roots{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY"}), other.Files[bundlePath]...), 0o600); err != nil {
		t.Fatal(err)
	}
	a, err := NewAuthority(ReadRoots([]string{"SSL_CERT_FILE=" + file}), nil)
	if err != nil {
		t.Fatal(err)
	}
	if bundle := string(a.Files[bundlePath]); !strings.Contains(bundle, string(other.Files[bundlePath])) || strings.Contains(bundle, "PRIVATE") {
		t.Error("the bundle must have the caller's certificates, and no key")
	}
	c, err := a.certificateFor("api.test")
	if err != nil {
		t.Fatal(err)
	}
	verify := func(by *Authority) error {
		options := x509.VerifyOptions{DNSName: "api.test", Roots: x509.NewCertPool(), CurrentTime: time.Now().Add(-12 * time.Hour)}
		options.Roots.AppendCertsFromPEM(by.Files[extraPath])
		_, err := c.Leaf.Verify(options)
		return err
	}
	if err := verify(a); err != nil || verify(other) == nil || len(c.Leaf.AuthorityKeyId) == 0 {
		t.Errorf("it must verify on a slow clock, by its own CA alone, and have an authority key identifier: %v", err)
	}
}
