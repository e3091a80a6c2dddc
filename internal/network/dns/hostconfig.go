package dns

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// hostConfig is how the host resolves names. Its names are in lower case, with the final dot.
type hostConfig struct {
	servers []netip.AddrPort
	// search has the domains that libc appends to a name. It tries them first if the name has fewer
	// than ndots dots.
	search []string
	ndots  int
	// hosts reads /etc/hosts, which can be large, on first use.
	hosts func() map[string][]hostEntry
}

// A hostEntry is a line of /etc/hosts.
type hostEntry struct {
	addr      netip.Addr
	canonical string // the first name on the line
}

// parseServers reads DNS servers, as ADDRESS or ADDRESS:PORT.
func parseServers(list []string) ([]netip.AddrPort, error) {
	var servers []netip.AddrPort
	for _, text := range policy.SplitList(list) {
		if a, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
			servers = append(servers, netip.AddrPortFrom(a, 53))
		} else if ap, err := netip.ParseAddrPort(text); err == nil && ap.Port() != 0 {
			servers = append(servers, ap)
		} else {
			return nil, fmt.Errorf("DNS server %q is not an address with an optional port", text)
		}
	}
	return servers, nil
}

// readHostConfig reads the host's files and variables. Servers that the caller names replace the
// host's, and its search list with them.
func readHostConfig(servers []netip.AddrPort) *hostConfig {
	c := &hostConfig{servers: servers, ndots: 1, hosts: sync.OnceValue(func() map[string][]hostEntry {
		text, _ := hostfile.ReadFile("/etc/hosts") // a host need not have one
		return parseHosts(string(text))
	})}
	if len(servers) == 0 {
		text, _ := hostfile.ReadFile("/etc/resolv.conf") // nor this
		hostname, _ := os.Hostname()
		c.parseResolvConf(string(text), hostname, os.LookupEnv)
	}
	return c
}

// parseResolvConf applies libc's order: the domain of the host's name is the default search list,
// the file replaces that, and LOCALDOMAIN and RES_OPTIONS override the file.
func (c *hostConfig) parseResolvConf(text, hostname string, lookupEnv func(string) (string, bool)) {
	_, domain, _ := strings.Cut(hostname, ".")
	lines := []string{"domain " + domain, text}
	for variable, keyword := range map[string]string{"LOCALDOMAIN": "search ", "RES_OPTIONS": "options "} {
		if value, ok := lookupEnv(variable); ok {
			firstLine, _, _ := strings.Cut(value, "\n")
			lines = append(lines, keyword+firstLine)
		}
	}
	if conf, err := dns.ClientConfigFromReader(strings.NewReader(strings.Join(lines, "\n"))); err == nil {
		c.ndots = conf.Ndots
		for _, domain := range conf.Search {
			domain = dns.CanonicalName(domain)
			if _, ok := dns.IsDomainName(domain); ok && domain != "." {
				c.search = append(c.search, domain)
			}
		}
		for _, server := range conf.Servers {
			if a, err := netip.ParseAddr(server); err == nil {
				c.servers = append(c.servers, netip.AddrPortFrom(a, 53))
			}
		}
	}
	if len(c.servers) == 0 {
		c.servers = []netip.AddrPort{netip.AddrPortFrom(loopback4, 53)}
	}
}

func parseHosts(text string) map[string][]hostEntry {
	hosts := map[string][]hostEntry{}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if a, err := netip.ParseAddr(fields[0]); err == nil {
			entry := hostEntry{a.WithZone("").Unmap(), dns.CanonicalName(fields[1])}
			for _, name := range fields[1:] {
				name = dns.CanonicalName(name)
				hosts[name] = append(hosts[name], entry)
			}
		}
	}
	return hosts
}

// SearchDomains returns the domains that guests' lookups append to a name, for Policy.WithSearch.
func (r *Resolver) SearchDomains() []string { return r.config().search }

// ResolvConf returns the sandbox's /etc/resolv.conf. It asks for TCP, over which a denial is put down to the
// right command.
func (r *Resolver) ResolvConf() []byte {
	c := r.config()
	text := "nameserver " + Address.Addr().String() + "\n"
	if len(c.search) > 0 {
		text += "search"
		for _, domain := range slices.Concat([]string{markerDomain}, c.search) {
			text += " " + strings.TrimSuffix(domain, ".")
		}
		text += "\n"
	}
	return []byte(text + "options use-vc ndots:" + strconv.Itoa(c.ndots) + "\n")
}

// Hosts returns the sandbox's /etc/hosts. The host's entries are served by the
// resolver instead, where rules for names can see them.
func Hosts(hostname string) []byte {
	return fmt.Appendf(nil, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t%s\n", hostname)
}
