package network_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const registry = `
echo hello > greeting
git init -q work && echo cloned > work/file && git -C work add file
git -C work -c user.name=t -c user.email=t@example.test commit -qm first
git clone -q --bare work repo.git && git -C repo.git update-server-info

mkdir -p simple/demo demo-1.0.dist-info package npm
echo 'print("from pip")' > demo.py
printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > demo-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.0.dist-info/WHEEL
touch demo-1.0.dist-info/RECORD
python3 -m zipfile -c simple/demo/demo-1.0-py3-none-any.whl demo.py demo-1.0.dist-info

echo '{"name": "demo", "version": "1.0.0"}' > package/package.json
echo 'console.log("from npm")' > package/index.js
tar czf demo.tgz package
echo '{"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
	{"name": "demo", "version": "1.0.0", "dist": {"tarball": "'$url'/demo.tgz"}}}}' > npm/demo
`

func TestClientsFetchByName(t *testing.T) {
	t.Parallel()
	harness.Require(t, "curl", "git", "python3", "pip", "npm")
	var l net.Listener
	var network bvisor.Network
	address := remote4
	if hasRemote() {
		l = listenRemote(t, 16)
	} else {
		l, address = listen(t, "tcp", "127.0.0.1:0"), "127.0.0.1"
		network = bvisor.Network{Mode: bvisor.Outbound, Allow: []string{l.Addr().String()}}
	}
	network.DNS, _ = nameServer(t, map[string]string{"registry.test": address})
	url := fmt.Sprintf("url=http://registry.test:%d\n", portOf(l))
	files := http.FileServer(http.Dir(harness.Fixture(t, url+registry)))
	go func() { _ = http.Serve(l, files) }()
	same(t, harness.Bash(t, sandbox(t, network), url+`
		curl -fsS $url/greeting
		git clone -q $url/repo.git && cat repo/file
		pip --isolated install -q --disable-pip-version-check --trusted-host registry.test -i $url/simple --target lib demo
		PYTHONPATH=lib python3 -c 'import demo'
		echo '{}' > package.json
		npm install --silent --no-audit --no-update-notifier --registry $url/npm/ demo
		node -e 'require("demo"); dns.resolve4("registry.test", (err, list) => console.log(err || list[0]))'`),
		"hello\ncloned\nfrom pip\nfrom npm\n"+address)
}

func get(t *testing.T, transport *http.Transport, url string) string {
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: harness.Patience}).Get(url)
	if err != nil {
		t.Error(err)
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestWebServer(t *testing.T) {
	harness.Require(t, "node", "curl")
	sb := sandbox(t, bvisor.Network{Mode: bvisor.NoNetwork, Ports: []string{"0:80", "[::1]:0:80"}})
	ports := sb.Ports()
	if _, err := sb.DialContext(harness.Context(t), "tcp", "localhost:80"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("before the server starts: got %v", err)
	}
	if conn, err := net.Dial("tcp", ports[0].Host.String()); err == nil {
		same(t, readAll(conn), "")
	}
	start(t, sb, `node -e 'http.createServer((req, res) => res.end(req.socket.remoteAddress + " " + req.socket.localPort + "\n"))
		.listen(80, () => console.log("up"))'`).expect("up")
	same(t, harness.Bash(t, sb, `curl -fsS http://127.0.0.1/ 'http://[::1]/'`), "::ffff:127.0.0.1 80\n::1 80")
	same(t, ports[0].Host.Addr().String(), "127.0.0.1")
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() {
			same(t, get(t, &http.Transport{}, "http://"+ports[0].Host.String()), "::ffff:127.0.0.1 80")
			same(t, get(t, &http.Transport{}, "http://"+ports[1].Host.String()), "::1 80")
			same(t, get(t, &http.Transport{DialContext: sb.DialContext}, "http://sandbox/"), "::ffff:127.0.0.1 80")
		})
	}
	clients.Wait()
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if found == nil {
		harness.Missing(t, "postgresql")
	}
	args := []string{"--net", "none", "bash", "-ec", "PATH=" + filepath.Dir(found[0]) + `:$PATH
		initdb -N --locale=C --auth-local=peer --auth-host=trust /tmp/db >/dev/null
		pg_ctl -D /tmp/db -l /tmp/log -o '-k /tmp' -w start >/dev/null || { cat /tmp/log; false; }
		psql -h /tmp -XAtqc 'create table t as select generate_series(1, 100) n' postgres
		psql -h 127.0.0.1 -XAtc 'select sum(n), inet_client_addr(), inet_server_port() from t' postgres
		psql -h ::1 -XAtc 'select inet_server_addr()' postgres
		pg_ctl -D /tmp/db -m immediate stop >/dev/null`}
	// PostgreSQL refuses to run as root, and in a container bVisor cannot change user.
	var as *syscall.Credential
	if os.Geteuid() == 0 && harness.Setting() == harness.Container {
		as = &syscall.Credential{Uid: 65534, Gid: 65534}
	} else if os.Geteuid() == 0 {
		args = append([]string{"--user", "nobody"}, args...)
	}
	cmd := harness.Command(t, args...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: as}
	out, _ := cmd.CombinedOutput()
	same(t, string(out), "5050|127.0.0.1|5432\n::1")
}

func TestCommandLine(t *testing.T) {
	l := listen(t, "tcp", "127.0.0.1:0")
	greet(l)
	servers, _ := nameServer(t, map[string]string{"db.test": "127.0.0.1"})
	cmd := harness.Command(t, "-p", "0:8080", "--dns", servers[0], "--allow-net", l.Addr().String()+",*.test", "--deny-net", "bad.test",
		"bash", "-c", python(t, `
l = server(("127.0.0.1", 8080))
print(fetch("db.test", %d), fetch("bad.test", 1), file=sys.stderr)
l.accept()[0].sendall(b"inner")`, portOf(l)))
	cmd.Dir = harness.Dir(t)
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	g := &guest{t: t, lines: bufio.NewScanner(stderr)}
	address, ok := strings.CutPrefix(g.line(), "bvisor: port 8080 is at ")
	if !ok {
		t.Fatalf("the first line is %q", address)
	}
	g.expect("hello unresolved")
	conn, err := net.Dial("tcp", address)
	check(t, err)
	same(t, readAll(conn), "inner")
	if line := g.line(); !strings.Contains(line, "deny bad.test") {
		t.Errorf("the denial is reported as %q", line)
	}
	check(t, cmd.Wait())

	bad := harness.Command(t, "--net", "bridge", "true")
	if out, _ := bad.CombinedOutput(); bad.ProcessState.ExitCode() != 125 || !strings.Contains(string(out), `"bridge"`) {
		t.Errorf("status %d: %s", bad.ProcessState.ExitCode(), out)
	}
}
