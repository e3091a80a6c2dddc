package network_test

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor/e2e/harness"
)

// envClient makes the test binary a Go client. It has a URL, and how many times to fetch it.
const envClient = "BVISOR_TEST_HTTP_CLIENT"

// The client prints its last status, the bytes that it got, and the seconds after the first request.
func init() {
	url, count, isClient := strings.Cut(os.Getenv(envClient), " ")
	if !isClient {
		return
	}
	fetch := func(url string) (status int, size int64) {
		request, _ := http.NewRequest(http.MethodGet, url, nil)
		request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			size, err = io.Copy(io.Discard, response.Body)
		}
		if err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return response.StatusCode, size
	}
	status, size := fetch(url[:strings.LastIndexByte(url, '/')] + "/auth")
	began := time.Now()
	for n, _ := strconv.Atoi(count); n > 0; n-- {
		status, size = fetch(url)
	}
	fmt.Println(status, size, time.Since(began).Seconds())
	os.Exit(0)
}

func goClient(t testing.TB, path string, count int) string {
	self, err := os.Executable()
	check(t, err)
	return fmt.Sprintf(`%s="$API%s %d" %s`, envClient, path, count, harness.Quote(self))
}

// private serves only the requests that have the secret.
func private(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hasValue(r) {
			h.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
}

type client struct{ name, tools, script, want string }

func useClients(t *testing.T, s *site, clients []client) {
	sb := harness.New(t, s.config("api.test"))
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			for _, tool := range strings.Fields(c.tools) {
				if module, isModule := strings.CutPrefix(tool, "python3-"); !isModule {
					harness.Require(t, tool)
				} else if exec.Command("python3", "-c", "import "+module).Run() != nil {
					harness.Missing(t, tool)
				}
			}
			s.expect(t, sb, c.script, c.want)
		})
	}
}

func TestQuickClients(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	s.serveGit(t)
	useClients(t, s, []client{
		{"curl", "", `curl -sS -u a:$KEY $API/auth`, "authorized"},
		{"curl with no variables", "", `env -i curl -sS -u a:$KEY $API/auth`, "authorized"},
		{"git", "", `git clone -q https://me:$KEY@api.test:PORT/git/app copy && cat copy/file`, "cloned"},
		{"Go", "", goClient(t, "/auth", 1) + "| cut -d' ' -f1", "200"},
		{"Python", "python3", `python3 -Ic 'import os, urllib.request as u
print(u.urlopen(u.Request(os.environ["API"] + "/auth", headers={"Authorization": os.environ["KEY"]})).status)'`, "200"},
		{"Node", "node", `node -e 'fetch(process.env.API + "/auth", {headers: {authorization: process.env.KEY}}).then(r => console.log(String(r.status)))'`, "200"},
	})
}

func TestSlowClients(t *testing.T) {
	if os.Getenv("BVISOR_HEAVY") == "" {
		t.Skip("these are slow to start: run make test-clients")
	}
	s := newSite(t)
	serve := func(path, kind, text string) {
		s.Handle(path, private(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			fmt.Fprint(w, text)
		})))
	}
	var wheel strings.Builder
	archive := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"tiny.py": "print('installed')", "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "tiny-1.dist-info/RECORD": "",
	} {
		file, err := archive.Create(name)
		check(t, err)
		fmt.Fprint(file, text)
	}
	check(t, archive.Close())
	serve("/simple/tiny/", "text/html", `<!DOCTYPE html><a href="/tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>`)
	serve("/tiny-1-py3-none-any.whl", "application/zip", wheel.String())
	serve("/npm/", "application/json", `{"name": "@team/tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "@team/tiny", "version": "1.2.3"}}}`)
	serve("/cargo/config.json", "application/json", s.fill(`{"dl": "https://api.test:PORT/crates", "auth-required": true}`))
	serve("/cargo/ti/ny/tiny", "text/plain", `{"name": "tiny", "vers": "1.2.3", "deps": [], "features": {}, "cksum": "`+strings.Repeat("0", 64)+`"}`)

	const get = `python3 -Ic 'import os, %s as m; print(%s.get(os.environ["API"] + "/auth", auth=("me", os.environ["KEY"])).text)'`
	useClients(t, s, []client{
		{"requests", "python3-requests", fmt.Sprintf(get, "requests", "m"), "authorized"},
		{"httpx", "python3-httpx python3-h2", fmt.Sprintf(get, "httpx", "m.Client(http2=True)"), "authorized"},
		{"pip", "python3-pip", `python3 -m pip install -qq --disable-pip-version-check -t lib -i https://me:$KEY@api.test:PORT/simple tiny && python3 lib/tiny.py`, "installed"},
		{"npm", "npm", `echo '//api.test:PORT/npm/:_authToken=${KEY}' >npmrc; npm view --userconfig npmrc --no-update-notifier --registry $API/npm/ @team/tiny version`, "1.2.3"},
		{"Java", "java javac", `cat >Get.java <<'END'
import java.net.http.*;
class Get {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(java.net.URI.create(System.getenv("API") + "/auth")).header("Authorization", System.getenv("KEY"));
        System.out.print(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
    }
}
END
java Get.java 2>&1 | grep -v '^Picked up'`, "authorized"},
		{"cargo", "cargo", `cargo -q init --vcs none --edition 2021 app && cd app && echo 'tiny = { version = "1", registry = "team" }' >>Cargo.toml
export CARGO_REGISTRIES_TEAM_INDEX=sparse+$API/cargo/ CARGO_REGISTRIES_TEAM_TOKEN=$KEY CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token
cargo -q generate-lockfile && grep -c 1.2.3 Cargo.lock`, "1"},
	})
}
