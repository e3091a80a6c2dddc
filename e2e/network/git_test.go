package network_test

import (
	"net/http/cgi"
	"os/exec"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

// serveGit has a repository at /git/app, which those with the secret can fetch from and push to.
func (s *site) serveGit(t *testing.T) {
	harness.Require(t, "git")
	harness.Native(t, s.dir, "git init -q app; cd app; echo cloned >file; git add .; git -c user.name=a -c user.email=a@a.test commit -qm first")
	git, _ := exec.LookPath("git")
	s.Handle("/git/", private(&cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + s.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=a"},
	}))
}

func TestAGetRuleLetsGitFetchButNotPush(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	s.serveGit(t)
	cfg := s.config(s.fill("api.test:PORT"))
	cfg.Env = append(cfg.Env, "GIT_CONFIG_PARAMETERS='user.name=kept'")
	cfg.Network.AllowHTTP = []string{"GET api.test/git/*", "GET api.test/site/*"}
	sb := harness.New(t, cfg)
	has(t, s.expect(t, sb, `git clone -q $API/git/app copy; cd copy; cat file; git config user.name; git push -q origin HEAD:new 2>/dev/null || echo refused`,
		"cloned kept refused"), "/git/app/git-receive-pack: no allow rule matches")

	const post = `post() { status -H "Content-Type: application/x-git-upload-pack-request" -d 0000 "$@"; }; `
	s.expect(t, sb, post+`post $API/git/app/git-upload-pack; post "$API/git/app/git-upload-pack?/git-upload-pack"; status -d 0000 $API/git/app/git-upload-pack
post -H 'X-HTTP-Method-Override: DELETE' $API/git/app/git-upload-pack
status "$API/site/app/info/refs?service=git-upload-pack"; post $API/site/app/git-upload-pack`, "200 403 403 403 200 403")

	cfg.Network.DenyHTTP, cfg.Network.DNS = []string{"POST api.test"}, nil
	check(t, sb.SetNetwork(harness.Context(t), cfg.Network))
	s.expect(t, sb, post+`post $API/git/app/git-upload-pack`, "403")
}

func TestGitIsGivenASecretOnlyForItsHost(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "git")
	s := newSite(t)
	s.expect(t, harness.New(t, s.config("*.api.test")), `export GIT_TERMINAL_PROMPT=0
for host in a.api.test me@a.api.test other.test; do echo url=https://$host | git credential fill 2>/dev/null | sed -n "s/$KEY/KEY/; /^user\|^pass/p"; done`,
		"username=x-access-token password=KEY username=me password=KEY")
}
