package egress

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bvisor/bvisor/internal/network/policy"
)

const (
	// maxValueSize is the size of the longest secret.
	maxValueSize = 16 << 10
	// minSearchedSize is the size of the shortest value that is looked for in responses and variables.
	// A shorter one would turn up by chance, and replacing it would damage data.
	minSearchedSize = 8
)

// credentialHeaders are those in which a placeholder is replaced by default. Servers reflect others,
// such as User-Agent, and store them.
var credentialHeaders = []string{
	"Authorization", "Api-Key", "Apikey", "X-Api-Key", "X-Api-Token", "X-Auth-Token", "X-Auth-Key", "X-Access-Token",
	"X-Goog-Api-Key", "Ocp-Apim-Subscription-Key", "X-Subscription-Token", "Private-Token", "Job-Token", "Deploy-Token",
	"X-Vault-Token", "X-Nuget-Apikey", "X-Jfrog-Art-Api",
}

// A Secret is a secret as the caller gives it.
type Secret struct {
	Name, Value           string
	Hosts, Headers, Query []string
}

type secret struct {
	name, value, placeholder string
	hosts                    []policy.Host
	urls                     []string // the hosts, as git writes them
	headers, query           []string
}

// Secrets is a checked set of secrets. It is immutable.
type Secrets []*secret

// ParseSecrets checks a list of secrets. No error has a value in it.
func ParseSecrets(list []Secret) (Secrets, error) {
	var all Secrets
	for i, given := range list {
		if !IsVariableName(given.Name) { // it may be the value, in the wrong field
			return nil, fmt.Errorf("secret %d: its name must be that of a variable, such as API_KEY", i+1)
		}
		s, err := parseSecret(given)
		if err == nil && slices.ContainsFunc(all, func(other *secret) bool { return other.name == s.name }) {
			err = errors.New("it is given twice; list all its hosts at once")
		}
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", given.Name, err)
		}
		all = append(all, s)
	}
	return all, nil
}

// IsVariableName reports whether a shell could use a variable of that name.
func IsVariableName(name string) bool {
	const digits, others = "0123456789", "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return name != "" && strings.Contains(others, name[:1]) && strings.Trim(name, digits+others) == ""
}

func parseSecret(given Secret) (*secret, error) {
	// The placeholder depends only on the name, so one that a guest has written to a file still works
	// in a fork, after an import, and when the value changes. The hash keeps one from starting another.
	hash := sha256.Sum256([]byte(given.Name))
	s := &secret{
		name: given.Name, value: strings.TrimSpace(given.Value), placeholder: fmt.Sprintf("bvisor_placeholder_%s_%x", given.Name, hash[:8]),
		query: slices.Clone(given.Query),
	}
	switch {
	case s.value == "":
		return nil, errors.New("its value is empty")
	case len(s.value) > maxValueSize:
		return nil, fmt.Errorf("its value is longer than %d bytes", maxValueSize)
	case strings.ContainsFunc(s.value, isControl):
		return nil, errors.New("its value has a line break or another control character, which no header can carry")
	case len(given.Hosts) == 0:
		return nil, errors.New("it has no host to be sent to")
	case slices.Contains(s.query, ""):
		return nil, errors.New("the name of a query parameter is empty")
	}
	for _, text := range policy.SplitList(given.Hosts) {
		host, err := policy.ParseHost(text)
		if err == nil && host.IsBroad() {
			err = errors.New("a guest could send the value to a server of its own; name the hosts")
		}
		if err != nil {
			return nil, errors.New(strings.ReplaceAll(fmt.Sprintf("host %q: %v", text, err), given.Value, "(the value)"))
		}
		if host.Scheme == "" {
			text = "https://" + text
		}
		s.hosts, s.urls = append(s.hosts, host), append(s.urls, text)
	}
	for _, name := range given.Headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New("a header must be given by its name alone, such as X-Key")
		}
		s.headers = append(s.headers, http.CanonicalHeaderKey(name))
	}
	if len(s.headers)+len(s.query) == 0 {
		s.headers = credentialHeaders
	}
	return s, nil
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// Warnings describes the secrets that are protected less than the others.
func (all Secrets) Warnings() (warnings []string) {
	for _, s := range all {
		if len(s.value) < minSearchedSize {
			warnings = append(warnings, fmt.Sprintf("secret %s is shorter than %d bytes, so a response that echoes it is not masked", s.name, minSearchedSize))
		}
	}
	return warnings
}

// Variables returns what a command's environment gains: each NAME=placeholder, and git's settings
// after any that are in base.
func (all Secrets) Variables(base []string) (env []string) {
	var git []string
	for _, s := range all {
		env, git = append(env, s.name+"="+s.placeholder), append(git, s.gitSettings()...)
	}
	if git != nil {
		env = append(env, gitVariable+"="+strings.TrimSpace(lookUp(base, gitVariable)+" "+strings.Join(git, " ")))
	}
	return env
}

// Conceal replaces each value in a list of NAME=value entries with its placeholder. A token is often
// in two variables, or inside a URL.
func (all Secrets) Conceal(env []string) {
	if len(all) == 0 {
		return
	}
	echoes := all.echoes()
	for i, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.ContainsFunc(all, func(s *secret) bool { return value == s.placeholder }) {
			env[i] = name + "=" + echoes.replace(value)
		}
	}
}

// Remove returns a list of NAME=value entries without the secrets' own variables.
func (all Secrets) Remove(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		return slices.ContainsFunc(all, func(s *secret) bool { return strings.HasPrefix(entry, s.name+"=") })
	})
}

func (all Secrets) echoes() (list echoes) {
	for _, s := range all {
		list.add(s.value, s.placeholder)
		list.add(url.QueryEscape(s.value), s.placeholder)
		list.add(strings.ReplaceAll(s.value, "/", `\/`), s.placeholder) // as some JSON has it
	}
	return list
}

func (all Secrets) hasHost(matches func(*policy.Host) bool) bool {
	return slices.ContainsFunc(all, func(s *secret) bool { return s.hasHost(matches) })
}

func (s *secret) hasHost(matches func(*policy.Host) bool) bool {
	for i := range s.hosts {
		if matches(&s.hosts[i]) {
			return true
		}
	}
	return false
}

// forSite returns the secrets of the site with a name, or with "" that of the address.
func (all Secrets) forSite(name string, to netip.AddrPort) Secrets {
	return slices.DeleteFunc(slices.Clone(all), func(s *secret) bool {
		return !s.hasHost(func(h *policy.Host) bool { return h.Is(name, to) })
	})
}

func (s *secret) allowsPlainHTTP(name string, to netip.AddrPort) bool {
	return s.hasHost(func(h *policy.Host) bool { return h.Scheme == "http" && h.Is(name, to) })
}

// inject puts the value in place of the placeholder, and reports whether there was one. It does so
// once for each header and parameter, so a guest cannot make a request grow without bound. Any new
// form that the value takes is added to found.
func (s *secret) inject(header http.Header, u *url.URL, found *echoes) (used bool) {
	for _, name := range s.headers {
		if values := header[name]; len(values) > 0 {
			before := values[0]
			values[0] = s.injectInHeader(before, found)
			used = used || values[0] != before
		}
	}
	for _, name := range s.query {
		pairs := strings.Split(u.RawQuery, "&")
		i := slices.IndexFunc(pairs, func(pair string) bool {
			key, value, _ := strings.Cut(pair, "=")
			key, _ = url.QueryUnescape(key)
			return key == name && value == s.placeholder
		})
		if i >= 0 {
			pairs[i] = strings.TrimSuffix(pairs[i], s.placeholder) + url.QueryEscape(s.value)
			u.RawQuery, used = strings.Join(pairs, "&"), true
		}
	}
	return used
}

func (s *secret) injectInHeader(text string, found *echoes) string {
	if scheme, encoded, _ := strings.Cut(text, " "); strings.EqualFold(scheme, "Basic") {
		encoded = strings.TrimSpace(encoded)
		if plain, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(plain), s.placeholder) {
			injected := base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(plain), s.placeholder, s.value, 1)))
			found.add(strings.TrimRight(injected, "="), strings.TrimRight(encoded, "="))
			return scheme + " " + injected
		}
	}
	return strings.Replace(text, s.placeholder, s.value, 1)
}
