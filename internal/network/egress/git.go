package egress

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// git fetches with a POST, which changes nothing. So a rule that allows GET allows that too, but only
// where the server has itself shown a repository. On other servers, a POST to such a path could do anything.

const (
	gitOffer     = "/info/refs?service=git-upload-pack"
	gitOfferType = "application/x-git-upload-pack-advertisement"
	gitFetch     = "/git-upload-pack"
	// maxRepositories is how many are remembered, and maxRepositorySize is the length of the longest URL.
	maxRepositories   = 256
	maxRepositorySize = 2 << 10
)

// repositories has the URLs that have lately offered a fetch, the latest last.
type repositories struct {
	mu   sync.Mutex
	urls []string
}

// repositoryBefore returns the request's URL without a suffix, or "" if it does not end so.
func (x *exchange) repositoryBefore(suffix string) string {
	path, found := strings.CutSuffix(x.in.URL.RequestURI(), suffix)
	if !found || strings.Contains(path, "?") || len(path) > maxRepositorySize {
		return ""
	}
	return x.info.Scheme + "://" + x.authorityOf(x.name) + path
}

func (x *exchange) noteGitOffer(r *http.Response) {
	if x.in.Method != http.MethodGet || r.StatusCode != http.StatusOK || !strings.HasPrefix(r.Header.Get("Content-Type"), gitOfferType) {
		return
	}
	if url, known := x.repositoryBefore(gitOffer), &x.repositories; url != "" {
		known.mu.Lock()
		defer known.mu.Unlock()
		known.urls = append(slices.DeleteFunc(known.urls, func(other string) bool { return other == url }), url)
		known.urls = slices.Delete(known.urls, 0, max(0, len(known.urls)-maxRepositories))
	}
}

func (x *exchange) isGitFetch() bool {
	if x.in.Method != http.MethodPost || x.in.Header.Get("Content-Type") != "application/x-git-upload-pack-request" {
		return false
	}
	x.repositories.mu.Lock()
	defer x.repositories.mu.Unlock()
	return slices.Contains(x.repositories.urls, x.repositoryBefore(gitFetch))
}

// gitVariable holds what "git -c" sets. Users set GIT_CONFIG_COUNT instead, so that is left to them.
const gitVariable = "GIT_CONFIG_PARAMETERS"

// gitSettings returns the credential helpers with which git answers a secret's host that asks for a password.
// git tries a password in the URL first, and then the user's own helpers.
func (s *secret) gitSettings() (settings []string) {
	if !slices.Contains(s.headers, "Authorization") {
		return nil
	}
	for _, url := range s.urls {
		settings = append(settings, fmt.Sprintf("'credential.%s.helper=!grep -q ^username= || echo username=x-access-token; echo password=%s; :'", url, s.placeholder))
	}
	return settings
}
