package changes

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "embed"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// version1 was written by the first release. Never change it: add another beside it.
//
//go:embed testdata/version1.tar.gz
var version1 []byte

func TestAVersion1ArchiveOpensWhole(t *testing.T) {
	t.Parallel()
	harness.Require(t, "getfattr")
	// The archive's paths are in /mnt/bvisor-golden, which no host has. Sending it back through Export
	// also shows that what is written today means the same.
	archive, err := gzip.NewReader(bytes.NewReader(version1))
	must(t, err)
	first := harness.New(t, bvisor.Config{Dir: "/mnt/bvisor-golden", Import: archive})
	for _, sb := range []*bvisor.Sandbox{first, imported(t, "/mnt/bvisor-golden", export(t, first))} {
		equal(t, "the tree", harness.Bash(t, sb, `find . -mindepth 1 ! -type d -printf '%P %M %n %T@ %l\n' | LC_ALL=C sort
			stat -c '%n %a %Y' opaque touched; cat edited moved/f .wh.real; getfattr -d -e hex edited`), strings.Join([]string{
			".wh.real -rw-r--r-- 1 1000000000.1234567890 ",
			"edited -rwsr-x--- 2 1000000000.1234567890 ",
			"fifo prw-r--r-- 1 1000000000.1234567890 ",
			"hard\xff -rwsr-x--- 2 1000000000.1234567890 ",
			"moved/f -rw-r--r-- 1 1000000000.1234567890 ",
			"symlink lrwxrwxrwx 1 1000000000.1234567890 ../x",
			"opaque 700 1000000000", "touched 755 1000000000", "new", "moved", "real", "# file: edited", `user.a\075b=0x00ff`, "", "",
		}, "\n"))
	}
}

// TestVersion1ChangesToHostFiles pins the words and bases that the golden file cannot exercise
// on a host that lacks its directory.
func TestVersion1ChangesToHostFiles(t *testing.T) {
	t.Parallel()
	dir := harness.Dir(t)
	harness.Native(t, dir, goldenHost)
	unzipped, err := gzip.NewReader(bytes.NewReader(version1))
	must(t, err)
	var members []member
	for in := tar.NewReader(unzipped); ; {
		h, err := in.Next()
		if err == io.EOF {
			break
		}
		must(t, err)
		data, err := io.ReadAll(in)
		must(t, err)
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		h.Name, h.Linkname = strings.Replace(h.Name, "mnt/bvisor-golden", dir[1:], 1), strings.Replace(h.Linkname, "mnt/bvisor-golden", dir[1:], 1)
		h.Uid, h.Gid = os.Getuid(), os.Getgid()
		members = append(members, member{*h, string(data)})
	}
	const want = "+.wh.real -deleted -dir -dir/f ~edited +fifo +hard\xff +moved +moved/f ~opaque -opaque/f ~symlink"
	sb := imported(t, dir, craft(t, members...))
	equal(t, "changes", listed(t, sb, dir), want)
	mounted := bvisor.Config{Dir: dir, Mounts: []bvisor.Mount{{Source: dir, Target: "/workspace"}}, Import: bytes.NewReader(craft(t, members...))}
	equal(t, "changes in a mount", listed(t, harness.New(t, mounted), "/workspace"), want)
	harness.Native(t, dir, `touch opaque/late touched/late`)
	equal(t, "what shows of the host", harness.Bash(t, sb, `ls opaque touched`), "opaque:\n\ntouched:\nlate\n")
	equal(t, "conflicts", conflicts(t, sb, dir), "opaque/late")
}

const goldenHost = `mkdir dir opaque touched; echo old | tee edited deleted opaque/f; echo moved >dir/f; ln -s old symlink`

func TestAnArchiveKnowsWhatItWasMadeFrom(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `echo old | tee same edited removed gone`, `echo new | tee same edited removed added; rm gone`)
	archive := export(t, sb)
	harness.Native(t, dir, `cp same copy; mv copy same; echo host | tee edited added gone; rm removed`)
	equal(t, "conflicts", conflicts(t, imported(t, dir, archive), dir), "added edited gone removed")
}

func TestWhatIsMovedBackIntoANewDirectorySurvivesAnArchive(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `mkdir -p d/e/e; touch d/f d/gone d/e/gone d/e/e/f`, `mv d old; mkdir d; mv old/{e,f} d; rm -r old d/e/gone`)
	second := imported(t, dir, export(t, sb))
	equal(t, "the tree", harness.Bash(t, second, names), "d d/e d/e/e d/e/e/f d/f ")
	equal(t, "changes", listed(t, second, dir), "-d/e/gone -d/gone")
	equal(t, "conflicts", conflicts(t, second, dir), "")
}

func TestTarReadsAnArchive(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `echo old | tee gone opened`, `: >>opened; rm gone; echo new >f; truncate -s 3M sparse; echo x >>sparse; touch /tmp/other`)
	out := harness.Dir(t)
	archive := export(t, sb, ".")
	must(t, os.WriteFile(out+"/a.tar", archive, 0o644))
	equal(t, "extracted", harness.Native(t, out, `tar xmf a.tar 2>&1; [ ! -e tmp/other ]; cd .`+dir+`; cat f; `+names), "new\n.wh.gone f sparse ")
	equal(t, "holes", harness.Bash(t, imported(t, dir, archive), `tail -c 2 sparse; [ "$(stat -c %b sparse)" -lt 999 ]; stat -c %s sparse`), "x\n3145730\n")
}

type member struct {
	tar.Header
	data string
}

func file(name, comment string) member {
	m := member{Header: tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}}
	if comment != "" {
		m.PAXRecords = map[string]string{"comment": comment}
	}
	return m
}

func link(kind byte, name, target string) member {
	return member{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target}}
}

func mark(text string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": text}}
}

// craft writes an archive as docs/changes.md describes one.
func craft(t *testing.T, members ...member) []byte {
	var archive bytes.Buffer
	out, sum := tar.NewWriter(&archive), crc32.NewIEEE()
	must(t, out.WriteHeader(mark("bvisor-changes 1")))
	for _, m := range members {
		m.Size, m.Format = int64(len(m.data)), tar.FormatPAX
		must(t, out.WriteHeader(&m.Header))
		_, err := io.WriteString(out, m.data)
		must(t, err)
		_, _ = io.WriteString(sum, m.Name+m.data)
	}
	must(t, out.WriteHeader(mark(fmt.Sprintf("bvisor-end members=%d crc32=%08x", len(members), sum.Sum32()))))
	must(t, out.Close())
	return archive.Bytes()
}

func TestBadArchivesAreRefusedByName(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `mkdir shared decoy; echo secret >decoy/f; ln -s decoy link`)
	at := dir[1:] + "/"
	capable := file("f", "")
	capable.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": "x"}
	good := craft(t, member{file("f", "").Header, "some bytes"})
	var plain bytes.Buffer
	must(t, tar.NewWriter(&plain).WriteHeader(&tar.Header{Name: "plain"}))
	for _, c := range []struct {
		archive []byte
		want    []string
	}{
		{nil, []string{"not an archive"}},
		{bytes.Repeat([]byte("junk"), 500), []string{"not an archive"}},
		{plain.Bytes(), []string{"not an archive", `"plain"`}},
		{bytes.Replace(good, []byte("changes 1"), []byte("changes 3"), 1), []string{`version "3"`, "newer"}},
		{bytes.Replace(good, []byte("some"), []byte("same"), 1), []string{"damaged"}},
		{good[:2048], []string{`after "f"`, "truncated"}},
		{good[:1540], []string{`member "f"`, "truncated"}},
		{craft(t, file("../x", "")), []string{`"../x"`, `".."`}},
		{craft(t, file("a/../../x\x1b", "")), []string{`"a/../../x\x1b"`}},
		{craft(t, file("/x", "")), []string{`"/x"`, "absolute"}},
		{craft(t, file("a/.wh...", "deleted")), []string{`".."`}},
		{craft(t, file("x", "deleted")), []string{".wh."}},
		{craft(t, file("x", "novel")), []string{`"novel"`}},
		{craft(t, file("x", ""), file("x", "")), []string{"twice"}},
		{craft(t, file(strings.Repeat("n", 256), "")), []string{"too long"}},
		{craft(t, link(tar.TypeSymlink, "s", dir), file("s/x", "")), []string{`"s/x"`, "symlink"}},
		{craft(t, file(at+"link/x", "")), []string{"link/x", "symlink"}},
		{craft(t, file("s/x", ""), link(tar.TypeSymlink, "s", dir)), []string{`"s"`, "below it"}},
		{craft(t, link(tar.TypeLink, "h", at+"decoy/f")), []string{`"h"`, "hard link"}},
		{craft(t, link(tar.TypeLink, "h", "../f")), []string{`"../f"`}},
		{craft(t, link(tar.TypeChar, "null", "")), []string{`"null"`, "type"}},
		{craft(t, capable), []string{"security.capability"}},
		{craft(t, file(at+"shared/x", "")), []string{"shared path"}},
		{craft(t, file("proc/x", "")), []string{"its own"}},
		{craft(t, file("sys/x", "")), []string{"its own"}},
		{craft(t, file("dev/null", "")), []string{"its own"}},
		{craft(t, file(".wh.tmp", "deleted")), []string{"its own"}},
	} {
		cfg := harness.Config()
		cfg.Dir, cfg.Share, cfg.Import = dir, []string{"shared"}, bytes.NewReader(c.archive)
		sb, err := bvisor.New(harness.Context(t), cfg)
		if wantError(t, err, c.want...); err == nil {
			must(t, sb.Close())
		}
	}
}

func TestAnArchiveIsHeldToTheDiskLimit(t *testing.T) {
	t.Parallel()
	cfg := harness.Config()
	data := strings.Repeat("x", 900<<10)
	cfg.Limits.Disk = 2 << 20
	cfg.Import = bytes.NewReader(craft(t, member{file("a", "").Header, data}, member{file("b", "").Header, data}, member{file("c", "").Header, data}))
	sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
	if wantError(t, err, `"c"`, "disk limit"); err == nil {
		must(t, sb.Close())
	}
}

// TestRandomArchives looks for members that, in some order, break the overlay or reach the host.
func TestRandomArchives(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `mkdir -p a/a b; touch a/b a/a/a; ln a/b b/a; ln -s ../a b/b`)
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 40 {
		var members []member
		for range 1 + random.IntN(4) {
			above, words := dir[1:]+pick("/", "/a/", "/b/", "/a/a/"), pick("", "base=stale ", "base=40755 ")+pick("", "", "opaque", "time-only")
			m := file(above+pick("a", "b"), words)
			switch m.Typeflag = pick("0", "1", "2", "5", "5", "-")[0]; m.Typeflag {
			case '-':
				m = file(above+".wh."+pick("a", "b"), words+" deleted")
			case tar.TypeLink, tar.TypeSymlink:
				m.Linkname = dir[1:] + pick("/a", "/a/b")
			}
			m.Mode = 0o755
			members = append(members, m)
		}
		cfg := harness.Config()
		cfg.Dir, cfg.Import = dir, bytes.NewReader(craft(t, members...))
		sb, err := bvisor.New(harness.Context(t), cfg)
		if err != nil {
			if !strings.Contains(err.Error(), "member") || strings.Contains(err.Error(), "closed") {
				t.Errorf("%v\n%+v", err, members)
			}
			continue
		}
		accepted++
		export(t, sb)
		must(t, sb.RemoveAll("a"))
		must(t, sb.RemoveAll("b"))
		must(t, sb.Close())
	}
	if accepted < 5 {
		t.Errorf("only %d archives were accepted", accepted)
	}
}
