package bvisor

import (
	"fmt"
	"strings"
)

// Secret is a key that guests can use but not see. Their variable Name holds a placeholder, and the
// supervisor puts Value in its place in their HTTP requests to Hosts. It opens no destination:
// Config.Network still decides that.
type Secret struct {
	Name, Value string
	// Hosts are where the value may go, each "HOST[:PORT]", as in "api.example.com" or "*.example.com:443".
	// It goes only over verified TLS, unless the host is written with "http://".
	Hosts []string
	// Headers and Query name the headers and query parameters in which the placeholder is replaced. If
	// both are empty, those are Authorization, with Basic decoded, and the usual key headers, such as X-Api-Key.
	Headers, Query []string
}

// String leaves out the value, so that a Config can be printed.
func (s Secret) String() string { return s.Name + "@" + strings.Join(s.Hosts, ",") }

// GoString leaves it out too.
func (s Secret) GoString() string {
	return fmt.Sprintf("bvisor.Secret{Name:%q, Hosts:%#v, Headers:%#v, Query:%#v}", s.Name, s.Hosts, s.Headers, s.Query)
}
