package e2e

import (
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const pipelines = `
sort words | uniq -c | sort -rn | awk '{print $2, $1}' | tee counts | head -n 2
(cd sub && cat ../counts | tr a-z A-Z >upper) && wc -l <sub/upper
for f in sub/*; do echo "$f"; done | xargs -n 1 basename
cat <<TEXT | sed 's/^/> /'
here $(grep -c pear words)
TEXT
{ echo out; echo err >&2; } 2>&1 | cat
yes | head -n 1
sleep 0.01 & wait $!; echo "waited $?"`

const gitIdentity = `
export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@example.com GIT_AUTHOR_DATE='2020-01-01T00:00:00Z'
export GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@example.com GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
`

func TestPrograms(t *testing.T) {
	t.Parallel()
	const words = `printf '%s\n' pear fig pear plum fig pear >words; mkdir sub; : >sub/old`
	compareAll(t, []comparison{
		{"bash", nil, words, "bash -ec " + harness.Quote(pipelines+"\ndiff <(sort words) <(sort -r words | tac) && cat <<<same")},
		{"dash", []string{"dash"}, words, "dash -ec " + harness.Quote(pipelines)},
		{"gcc", []string{"gcc"},
			heredoc("main.c", `#include <stdio.h>
int twice(int);
int main(int argc, char **argv) { printf("%s %d\n", argv[0], twice(argc)); }`) +
				heredoc("twice.c", `int twice(int n) { return 2 * n; }`), `
gcc -o whole main.c twice.c && ./whole a b
gcc -shared -fPIC -o libtwice.so twice.c
gcc -o linked main.c -L. -ltwice -Wl,-rpath,'$ORIGIN' && ./linked
gcc -static -o static main.c twice.c && ./static a`},
		{"make -j", []string{"make", "gcc"}, `
for n in 1 2 3 4 5 6; do echo "int f$n(void) { return $n; }" >f$n.c; done
echo 'int f1(void), f6(void); int main(void) { return f1() + f6() - 7; }' >main.c
touch -d 2020-01-01 *.c
printf 'app: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n' >Makefile`, `
unset MAKEFLAGS MAKELEVEL MFLAGS CC CFLAGS
make -j4 | sort; ./app; make
touch -d 2021-01-01 *.o app; touch f3.c; make -j4`},
		{"git", []string{"git"}, gitIdentity + `
git init -q -b main repo; cd repo; mkdir src; echo one >src/a; echo two >b; ln -s b link
git add .; git commit -qm first; git branch old; git gc -q
echo more >>src/a; git mv b c; git commit -qam second`, gitIdentity + `
cd repo; git status --short --branch
echo edit >>c; echo new >src/new; chmod +x src/a; git status --short
git add -A; git commit -qm third; git checkout -q old; ls -R; cat src/a; git status --short
git checkout -q main; git log --format='%H %s'; git gc -q; git fsck --strict
cd ..; git clone -q repo copy; git -C copy log -1 --format=%H
git init -q -b main fresh; cd fresh; echo x >x; git add x; git commit -qm x; git log --format=%H`},
		{"tar", []string{"tar", "gzip"}, `
mkdir -p tree/deep/er tree/empty; seq 20000 >tree/deep/er/numbers; echo x >tree/secret; chmod 600 tree/secret
ln tree/secret tree/twin; ln -s deep/er tree/short; find tree -exec touch -h -d 2020-02-02 {} +`, `
tar --sort=name -czf tree.tgz tree; tar -tvf tree.tgz
mkdir out; tar -C out -xpf tree.tgz; diff -r tree out/tree; tar -df tree.tgz
rm -r tree/deep; tar -xf tree.tgz
find tree out/tree -printf '%p %y %m %Ts %l\n' | sort; stat -c %h tree/twin out/tree/twin`},
		{"sed -i", nil, `printf 'colour\nflavour\n' >text; chmod 640 text; ln text twin`,
			`sed -i.bak s/ou/o/ text; sed -i 1d text; head text text.bak twin; stat -c '%n %a %h' *`},
		{"python", []string{"python3"}, `echo 'VALUE = 42' >module.py`, "python3 -E -c " + harness.Quote(`
import concurrent.futures, os, pathlib, shutil, sqlite3, subprocess, tempfile
import module
print(module.VALUE, len(os.listdir("__pycache__")))
def work(n):
    pathlib.Path(f"part{n}").write_text("x" * n)
    return subprocess.run(["wc", "-c", f"part{n}"], capture_output=True, check=True, text=True).stdout
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    print(list(pool.map(work, range(24))))
with concurrent.futures.ProcessPoolExecutor(2) as pool:
    print(list(pool.map(abs, (-1, -2))))
with tempfile.TemporaryDirectory() as tmp:
    shutil.copytree(".", tmp + "/copy")
    print(subprocess.check_output("ls | wc -l", shell=True, cwd=tmp + "/copy"))
db = sqlite3.connect("db")
db.executescript("pragma journal_mode = wal; create table t(n); insert into t values (7)")
print(sqlite3.connect("db").execute("select * from t").fetchall())`)},
		{"venv", []string{"python3"}, "", `
python3 -m venv --without-pip env
echo 'NAME = "installed"' >"$(echo env/lib/python3*/site-packages)/package.py"
printf '#!%s\nimport sys, package\nprint(sys.prefix, sys.argv, package.NAME)\n' "$PWD/env/bin/python" >env/bin/tool
chmod +x env/bin/tool; env/bin/tool direct
set +u; . env/bin/activate; tool 'by name'
python3 -m venv --without-pip --copies copied; copied/bin/python -c 'import sys; print(sys.executable)'`},
		{"node", []string{"node"}, heredoc("child.js", `process.on("message", n => process.send(n + 1, () => process.disconnect()));`) +
			heredoc("main.js", `
const cp = require("child_process"), fs = require("fs");
fs.writeFileSync("made.sh", "#!/bin/sh\necho made $1\n", {mode: 0o755});
console.log(cp.execFileSync("./made.sh", ["here"]).toString());
console.log(cp.spawnSync("tr", ["a-z", "A-Z"], {input: "piped"}).stdout.toString());
console.log(cp.spawnSync("no-such-program").error.code);
cp.exec("exit 3", async error => {
  console.log(error.code, (await fs.promises.readdir(".")).sort());
  cp.fork("child.js").on("message", console.log).send(41);
});`), `node main.js`},
	})
}

// The build starts with an empty cache, so it is too slow to do twice.
func TestGoBuild(t *testing.T) {
	t.Parallel()
	harness.Require(t, "go")
	dir := harness.Fixture(t, heredoc("go.mod", "module example\n\ngo 1.21")+heredoc("main.go", `package main

func main() {
	done := make(chan string)
	go func() { done <- "built inside" }()
	println(<-done)
}`))
	sb := harness.New(t, bvisor.Config{Dir: dir, Env: []string{"CGO_ENABLED=0", "GOTOOLCHAIN=local", "GOPROXY=off"}})
	equal(t, "output", harness.Bash(t, sb, `go build -buildvcs=false -gcflags='all=-N -l -dwarf=false' -ldflags=-w; ./example 2>&1`), "built inside\n")
}

// dash installs its SIGCHLD handler without SA_RESTART, and takes a stat that
// was interrupted for a missing file.
func TestChildSignalsGiveDashNoWrongAnswer(t *testing.T) {
	t.Parallel()
	harness.Require(t, "dash")
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, ": >present")})
	got := harness.Bash(t, sb, "dash -c "+harness.Quote(`
asked=0 wrong=0
while [ $asked -lt 12000 ]; do
	[ $((asked % 20)) = 0 ] && { : & }
	[ -f present ] || wrong=$((wrong + 1))
	asked=$((asked + 1))
done
wait; echo "$wrong wrong of $asked"`)+" 2>&1")
	equal(t, "output", got, "0 wrong of 12000\n")
}
