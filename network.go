package bvisor

import "net/netip"

// NetworkMode is the fate of a destination that no rule matches.
type NetworkMode string

// The modes. The zero value is Outbound, unless there are Allow rules: then it is NoNetwork.
const (
	// Outbound allows TCP connections and DNS queries.
	Outbound NetworkMode = "outbound"
	// NoNetwork lets nothing leave. The sandbox's own loopback and unix sockets still work.
	NoNetwork NetworkMode = "none"
)

// ProxyFromEnvironment, as Network.Proxy, stands for the caller's HTTPS_PROXY, HTTP_PROXY and ALL_PROXY.
// Where none is set, connections are direct.
const ProxyFromEnvironment = "env"

// Network says what guests can reach. The zero value allows outbound TCP and DNS, but not to the
// host's loopback, its own addresses, or link-local and cloud metadata addresses. Nothing can
// connect in.
type Network struct {
	Mode NetworkMode
	// Allow and Deny hold rules: an address, a CIDR, a name or "*", with an optional port or range
	// of ports, as in "203.0.113.0/24", "*.example.com:443" or "localhost:5432". Deny beats Allow.
	// Only a rule that gives an address of the host, or localhost, opens it; a name never does.
	// UDP leaves only by an Allow rule that ends in "/udp", as in "time.example.com:123/udp".
	Allow, Deny []string
	// Ports maps TCP ports of the host into the sandbox, as "[ADDRESS:]HOST:GUEST". The default
	// address is 127.0.0.1. Host port 0 picks a free one, which Sandbox.Ports reports.
	Ports []string
	// DNS lists the servers that queries go to, as "ADDRESS[:PORT]". The default is the host's.
	DNS []string

	// AllowHTTP and DenyHTTP hold rules for requests, each "[METHOD] HOST[:PORT][/PATH]", as in
	// "GET,HEAD example.com/docs/*". A host with an allow rule accepts only the requests that match one,
	// and DenyHTTP beats AllowHTTP. They open no destination: the rules above still decide that.
	AllowHTTP, DenyHTTP []string
	// InstallCA gives the sandbox its CA although it has no secret or HTTP rule yet. Without a CA,
	// SetSecrets and SetNetwork cannot add one.
	InstallCA bool
	// Proxy is an HTTP proxy through which outbound connections go: a URL, or ProxyFromEnvironment.
	// The caller's NO_PROXY applies to both. Guests see neither the proxy nor its password.
	Proxy string
}

// Port is a port of the host that leads into a sandbox.
type Port struct {
	Host  netip.AddrPort
	Guest uint16
}
