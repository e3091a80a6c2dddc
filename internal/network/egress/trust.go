package egress

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/bvisor/bvisor/internal/hostfile"
)

// The guests' files.
const (
	// bundlePath has the host's certificates too, since most variables replace a program's roots.
	bundlePath = "/run/bvisor/ca-bundle.crt"
	// extraPath is for Node, which adds to its own roots, and would parse a whole bundle at each start.
	extraPath = "/run/bvisor/ca-extra.crt"
	javaPath  = "/run/bvisor/truststore.p12"
)

const nodeVariable, javaVariable = "NODE_EXTRA_CA_CERTS", "JAVA_TOOL_OPTIONS"

// bundleVariables each name a file of certificates for some program.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "DENO_CERT", "NIX_SSL_CERT_FILE",
}

// systemBundles are where distributions keep their certificates.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// A certificateSet holds certificates, as DER, in the order in which they were first added.
type certificateSet struct {
	list        [][]byte
	seen, files map[string]bool
}

func (s *certificateSet) add(certificates ...[]byte) {
	if s.seen == nil {
		s.seen = map[string]bool{}
	}
	for _, der := range certificates {
		if !s.seen[string(der)] {
			s.seen[string(der)], s.list = true, append(s.list, der)
		}
	}
}

// addFile adds the certificates of a host file, and leaves behind any key that is in it.
func (s *certificateSet) addFile(path string) {
	if s.files == nil {
		s.files = map[string]bool{}
	}
	if path == "" || s.files[path] {
		return
	}
	s.files[path] = true
	text, _ := hostfile.ReadFile(path) // TLS libraries also pass over a file that they cannot read
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			s.add(block.Bytes)
		}
	}
}

func (s *certificateSet) addVariables(env []string) {
	for _, name := range append(slices.Clip(bundleVariables), nodeVariable) {
		s.addFile(lookUp(env, name))
	}
}

func (s *certificateSet) pem() (text []byte) {
	for _, der := range s.list {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// Roots are the certificates that the caller trusts. Servers are verified against them.
type Roots struct {
	set certificateSet
	// system is the path of the system's bundle, with no symlinks, or "".
	system string
	pool   func() *x509.CertPool
}

// ReadRoots reads the system's certificates, and those that the caller's variables name. It does so
// before any guest runs, since one of the files may be in a shared path.
func ReadRoots(environ []string) *Roots {
	r := &Roots{}
	for _, path := range systemBundles {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			r.system = resolved
			r.set.addFile(resolved)
			break
		}
	}
	r.set.addVariables(environ)
	for _, dir := range filepath.SplitList(lookUp(environ, "SSL_CERT_DIR")) {
		if dir = filepath.Clean(dir); dir != filepath.Dir(r.system) {
			entries, _ := os.ReadDir(dir) // as for a file
			for _, entry := range entries {
				r.set.addFile(filepath.Join(dir, entry.Name()))
			}
		}
	}
	r.pool = sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(r.set.pem())
		return pool
	})
	return r
}

func trustFiles(authority []byte, roots *Roots, guestEnv []string) (map[string][]byte, error) {
	all, extra := certificateSet{files: map[string]bool{}}, certificateSet{}
	for path := range roots.set.files {
		all.files[path] = true
	}
	all.add(authority)
	all.add(roots.set.list...)
	all.addVariables(guestEnv)
	extra.add(authority)
	extra.addFile(lookUp(guestEnv, nodeVariable))

	var entries []pkcs12.TrustStoreEntry
	for i, der := range all.list {
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: strconv.Itoa(i)})
	}
	java, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	files := map[string][]byte{bundlePath: all.pem(), extraPath: extra.pem(), javaPath: java}
	if roots.system != "" { // for programs that read no variable, or have lost their environment
		files[roots.system] = files[bundlePath]
	}
	return files, err
}

// TrustVariables returns the NAME=value entries that make programs trust an Authority's files.
func TrustVariables(guestEnv []string) []string {
	java := strings.TrimSpace(lookUp(guestEnv, javaVariable) + " -Djavax.net.ssl.trustStore=" + javaPath)
	env := []string{nodeVariable + "=" + extraPath, javaVariable + "=" + java}
	for _, name := range bundleVariables {
		env = append(env, name+"="+bundlePath)
	}
	return env
}

// lookUp returns the last value of a variable.
func lookUp(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
