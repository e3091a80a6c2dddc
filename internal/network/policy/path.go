package policy

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// maxDecodings is how many more times a path may be percent-encoded.
const maxDecodings = 3

var percentEscape = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`%[0-9a-fA-F]{2}`) })

// readingsOf returns what servers may take a decoded path for: itself, and what is left once it has been
// decoded again, with backslashes as slashes and without ;parameters. It fails if any server might
// find a dot segment, since they resolve those in too many ways, and clients resolve their own.
func readingsOf(path string) (readings []string, ok bool) {
	lax := path
	for round := 0; strings.Contains(lax, "%") && percentEscape().MatchString(lax); round++ {
		if round == maxDecodings {
			return nil, false
		}
		lax = percentEscape().ReplaceAllStringFunc(lax, func(escape string) string {
			char, _ := url.PathUnescape(escape) // it has matched
			return char
		})
	}
	segments := strings.Split(strings.ReplaceAll(lax, `\`, "/"), "/")
	for i, segment := range segments {
		if end := strings.IndexAny(segment, ";?#\x00"); end >= 0 {
			segment = segment[:end]
		}
		segments[i] = strings.TrimSpace(segment)
	}
	lax = strings.Join(segments, "/")
	readings = []string{collapseSlashes(path), collapseSlashes(lax)}
	if end := strings.IndexAny(path, "?#\x00"); end >= 0 {
		readings = append(readings, collapseSlashes(path[:end]))
	}
	return slices.Compact(readings), !hasDotSegment(lax)
}

func hasDotSegment(path string) bool {
	return strings.Contains(path+"/", "/./") || strings.Contains(path+"/", "/../")
}

func collapseSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// matchPath matches a pattern in which * stands for any text, slashes included.
func matchPath(pattern, path string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(path, parts[0])
	if !ok || len(parts) == 1 {
		return ok && rest == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, parts[len(parts)-1])
}

func matchPathLoosely(pattern, path string) bool {
	pattern, path = strings.ToLower(pattern), strings.TrimSuffix(strings.ToLower(path), "/")
	return matchPath(pattern, path) || matchPath(pattern, path+"/")
}
