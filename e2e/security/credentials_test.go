package security

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// decoys is a script that makes files with a text in them.
func decoys(text, names string) string {
	return `for f in ` + oneLine(names) + `; do mkdir -p "$(dirname "$f")"; echo ` + text + ` >"$f"; done; `
}

func TestToolsCredentialsAreHiddenAndTheirOtherFilesAreNot(t *testing.T) {
	const secrets = `.claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json .copilot/config.json
		.local/share/opencode/auth.json .cache/huggingface/stored_tokens .local/share/gem/credentials
		.local/share/uv/credentials/credentials.toml .config/pypoetry/auth.toml .config/.wrangler/config/default.toml .fly/config.yml`
	const needed = `.claude/local/claude .claude/CLAUDE.md .codex/worktrees/a/main.go .cache/huggingface/hub/model .cargo/bin/cargo
		.local/share/uv/python/bin/python .fly/bin/fly .m2/settings.xml .gradle/gradle.properties .config/pip/pip.conf .gitconfig`
	home := decoyHome(t, decoys(secret, secrets)+decoys("public", needed)+`ln .codex/auth.json copy`)
	if harness.KernelRefuses(t, bvisor.Config{}, "hard link") {
		do(os.Remove(home + "/copy"))
	}
	harness.Unchanged(t, home)
	check(t, harness.New(t, bvisor.Config{Dir: home + "/.codex/worktrees/a"}), `
		cd; hidden copy `+oneLine(secrets)+`; cat `+oneLine(needed)+`; [ -z "$(grep -rl `+secret+` .)" ]`)
}

func TestVariablesThatMoveCredentials(t *testing.T) {
	decoyHome(t, "")
	const secrets = `config/gh/hosts.yml data/uv/credentials/a cache/huggingface/token kube/a kube/b cargo/credentials.toml
		claude/.credentials.json claude/.claude.json gpg/key docker/config.json key.json`
	const needed = `config/git/config kube/notes cargo/bin/cargo claude/CLAUDE.md docker/cli-plugins/compose`
	dir := fill(t, decoys(secret, secrets)+decoys("public", needed)+`ln -s cargo link; ln kube/b copy`)
	moved := map[string]string{
		"XDG_CONFIG_HOME": dir + "/config/", "XDG_DATA_HOME": dir + "/data", "XDG_CACHE_HOME": dir + "/cache",
		"KUBECONFIG": dir + "/kube/a::/dev/null:" + dir + "/kube/b:" + dir + "/later", "CARGO_HOME": dir + "/link",
		"CLAUDE_CONFIG_DIR": dir + "/claude", "GNUPGHOME": dir + "/gpg", "DOCKER_CONFIG": dir + "/docker",
		"GOOGLE_APPLICATION_CREDENTIALS": "key.json",
	}
	plain := os.Environ()
	given := slices.Clone(plain)
	for name, value := range moved {
		given = append(given, name+"="+value)
	}
	check(t, harness.New(t, bvisor.Config{Dir: dir}), `cat copy `+oneLine(secrets))
	if harness.KernelRefuses(t, bvisor.Config{Dir: dir, Environ: given}, "hard link") {
		do(os.Remove(dir + "/copy"))
	}
	fromConfig := harness.New(t, bvisor.Config{Dir: dir, Environ: given})
	check(t, harness.New(t, bvisor.Config{Dir: dir, Environ: given, Expose: []string{"kube/a"}}), `cat kube/a; hidden kube/b`)
	for name, value := range moved {
		t.Setenv(name, value)
	}
	fromProcess := harness.New(t, bvisor.Config{Dir: dir, Environ: plain, Strict: true})
	harness.Native(t, dir, decoys(secret, "later"))
	for _, sb := range []*bvisor.Sandbox{fromConfig, fromProcess} {
		check(t, sb, `hidden copy later `+oneLine(secrets)+`; cat `+oneLine(needed))
	}
}

// withMounts runs setup in a mount namespace of its own, and there a script of check with each set of flags.
func withMounts(t *testing.T, setup string, scripts map[string]string) {
	t.Helper()
	needRoot(t)
	harness.Require(t, "unshare", "mount")
	home := decoyHome(t, "")
	for flags, script := range scripts {
		cmd := exec.CommandContext(harness.Context(t), "unshare", slices.Concat([]string{"--mount", "--propagation=private", "bash", "-ec",
			`cli=$(mktemp); trap 'rm $cli' EXIT; cp "$1" $cli; chmod 755 $cli; shift; ` + setup + `
			export HOME=/root; mount -t tmpfs none /root; cd /root; $cli ` + flags + ` "$@"`, "bash", harness.CLI(t)},
			harness.Flags(), []string{"bash", "-ec", assertions + script})...)
		cmd.Dir, cmd.Env = home, append(os.Environ(), "LC_ALL=C", "TMPDIR=/tmp")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("with %q: %v\n%s", flags, err, out)
		}
	}
}

func TestVarRunThatIsADirectory(t *testing.T) {
	const token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	const private = `hidden ` + token + ` /var/run/app/state; empty /var/run; echo 1 >/var/run/app.pid`
	withMounts(t, `mount -t tmpfs none /var; `+decoys(secret, token+" /var/run/app/state /var/run/other"), map[string]string{
		"":                            private,
		"--strict":                    private,
		"--expose /var/run/app":       `cat /var/run/app/state; hidden ` + token + `; echo 1 >/var/run/app.pid`,
		"--strict --cwd /var/run/app": `cat state; hidden ` + token + ` ../other`,
		"--expose /var/run":           `cat /var/run/app/state; hidden ` + token,
		"--expose /var/run/secrets":   `cat ` + token,
	})
}

func TestWindowsProfile(t *testing.T) {
	const secrets = `.ssh/id_rsa .AWS/credentials 'AppData/Roaming/GitHub CLI/hosts.yml'`
	withMounts(t, `mount -t tmpfs none /mnt; mkdir -p /mnt/c/Users/Ann; cd /mnt/c/Users/Ann; `+decoys(secret, secrets)+decoys("public", "notes"),
		map[string]string{"--cwd /mnt/c/Users/Ann": `hidden ` + secrets + `; [ "$(find . -type f)" = ./notes ]`})
}
