package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// ReasonNoHTTPRule is the reason for refusing a request to a host whose allow rules do not match it.
const ReasonNoHTTPRule = "no allow rule matches"

// An httpRule matches requests by method, host and path.
type httpRule struct {
	text    string
	deny    bool
	methods []string // nil for all
	host    Host
	// scope is where the rule puts HTTP under control. It is wider than host for https://example.com/x,
	// which must not leave port 80 open.
	scope Host
	path  string // canonical, with * for any text
}

// WithHTTP returns a copy of the policy with these rules for requests, each [METHOD] HOST[:PORT][/PATH].
func (p *Policy) WithHTTP(allow, deny []string) (*Policy, error) {
	with := *p
	with.http = nil
	for i, text := range slices.Concat(deny, allow) {
		r, err := parseHTTPRule(text)
		if err != nil {
			return nil, fmt.Errorf("HTTP rule %q: %w", text, err)
		}
		r.deny = i < len(deny)
		with.http = append(with.http, r)
	}
	return &with, nil
}

// OverrideHTTP is WithHTTP for a fork: deny is added to the policy's, and allow replaces its if it has any rule.
func (p *Policy) OverrideHTTP(allow, deny []string) (*Policy, error) {
	with, err := p.WithHTTP(allow, deny)
	if err != nil {
		return nil, err
	}
	for _, r := range slices.Backward(p.http) {
		if r.deny || len(allow) == 0 {
			with.http = slices.Insert(with.http, 0, r)
		}
	}
	return with, nil
}

func parseHTTPRule(text string) (r httpRule, err error) {
	fields := strings.Fields(strings.ReplaceAll(text, ", ", ","))
	if len(fields) == 0 || len(fields) > 2 || len(fields) == 1 && slices.Contains(commonMethods, fields[0]) {
		return r, errors.New("write [METHOD] HOST[:PORT]/PATH, as in 'GET example.com/docs/*'")
	}
	r.text = strings.Join(fields, " ")
	if len(fields) == 2 {
		if r.methods, err = parseMethods(fields[0]); err != nil {
			return r, err
		}
	}
	target, start := fields[len(fields)-1], 0
	if scheme, _, isURL := strings.Cut(target, "://"); isURL && !strings.Contains(scheme, "/") {
		start = len(scheme + "://")
	}
	host, path := target, "/*"
	if i := strings.IndexByte(target[start:], '/'); i >= 0 {
		host, path = target[:start+i], target[start+i:]
	}
	if r.host, err = ParseHost(host); err != nil {
		return r, err
	}
	if r.scope = r.host; r.host.impliedPort {
		r.scope.ports = allPorts
	}
	r.path, err = parsePathPattern(path)
	return r, err
}

var commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// otherMethods are WebDAV's and a few more. The list is closed so that a misspelt deny rule is an error.
var otherMethods = []string{"QUERY", "PURGE", "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "LIST"}

func parseMethods(text string) ([]string, error) {
	if text == "*" {
		return nil, nil
	}
	methods := strings.Split(strings.ReplaceAll(strings.ToUpper(text), "|", ","), ",")
	for _, method := range methods {
		if !slices.Contains(commonMethods, method) && !slices.Contains(otherMethods, method) {
			return nil, fmt.Errorf("%q is not a method such as GET or POST", method)
		}
	}
	return methods, nil
}

func parsePathPattern(text string) (string, error) {
	if strings.ContainsAny(text, "?#") {
		return "", errors.New("a rule does not see the query; leave out what follows the path")
	}
	if _, second, found := strings.Cut(text, ","); found && strings.Contains(second, "/") {
		return "", errors.New("give each rule by itself, or write a comma in a path as %2C")
	}
	decoded, err := url.PathUnescape(text)
	if err != nil {
		return "", errors.New("write % in a path as %25")
	}
	if hasDotSegment(decoded) {
		return "", errors.New("a path cannot have . or .. in it")
	}
	return collapseSlashes(decoded), nil
}

// HasHTTPRules reports whether there is any rule for requests.
func (p *Policy) HasHTTPRules() bool { return len(p.http) > 0 }

// HTTPNames returns the names that the rules for requests give in full.
func (p *Policy) HTTPNames() (names []string) {
	for _, r := range p.http {
		if name := r.host.name; name != "" && !r.host.below && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// HasHTTPName reports whether a rule for requests is about a name.
func (p *Policy) HasHTTPName(name string) bool {
	return slices.ContainsFunc(p.http, func(r httpRule) bool { return r.host.HasName(name) })
}

// Knows reports whether an allow rule or a rule for requests is about a name, and not about every host.
func (p *Policy) Knows(name string) bool {
	return p.HasHTTPName(name) || slices.ContainsFunc(p.allow, func(r rule) bool { return r.matchesName(name) })
}

// ControlsHTTP reports whether a rule for requests applies at a destination.
func (p *Policy) ControlsHTTP(d Destination) bool {
	return slices.ContainsFunc(p.http, func(r httpRule) bool { return r.scope.MayBe(d) })
}

// AddsHTTPRules reports whether some rule for requests applies at other, but not at d.
func (p *Policy) AddsHTTPRules(d, other Destination) bool {
	return slices.ContainsFunc(p.http, func(r httpRule) bool { return r.scope.MayBe(other) && !r.scope.MayBe(d) })
}

// CheckRequest returns why a request is refused, or "". Its path has been percent-decoded once.
//
// Servers read a path in different ways. So a deny rule needs to match only one reading, whatever
// its case and final slash, and allow rules must match every reading.
func (p *Policy) CheckRequest(d Destination, method, path string) string {
	if !p.ControlsHTTP(d) {
		return ""
	}
	readings, ok := readingsOf(path)
	if !ok {
		return "the path has . or .. in it, or is encoded many times over"
	}
	for _, reading := range readings {
		restricted, allowed := false, false
		for _, r := range p.http {
			switch {
			case !r.scope.MayBe(d):
			case !r.deny:
				restricted = true
				allowed = allowed || r.host.MayBe(d) && r.hasMethod(method) && matchPath(r.path, reading)
			case r.hasMethod(strings.ToUpper(method)) && matchPathLoosely(r.path, reading):
				return denyPrefix + r.text
			}
		}
		if restricted && !allowed {
			return ReasonNoHTTPRule
		}
	}
	return ""
}

func (r *httpRule) hasMethod(method string) bool {
	return r.methods == nil || slices.Contains(r.methods, method)
}
