package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"sync"
	"time"
)

const (
	// backdating allows for a clock that is set back.
	backdating = 24 * time.Hour
	year       = 365 * 24 * time.Hour
	// maxCertificates is how many hosts' certificates are kept.
	maxCertificates = 256
)

// An Authority is the CA of a sandbox and its forks. Its keys are only ever in this process's memory.
// It is safe for concurrent use.
type Authority struct {
	// Files are the guests' lists of trusted certificates, by path.
	Files map[string][]byte

	certificate  *x509.Certificate
	key, hostKey *ecdsa.PrivateKey

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

// NewAuthority makes a CA. guestEnv is the guests' environment, whose lists of certificates stay trusted.
func NewAuthority(roots *Roots, guestEnv []string) (a *Authority, err error) {
	a = &Authority{issued: map[string]*tls.Certificate{}}
	for _, key := range []**ecdsa.PrivateKey{&a.key, &a.hostKey} {
		if *key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"bVisor"}, CommonName: "bVisor sandbox " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(10 * year),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &a.key.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	// The parsed certificate has a key identifier, which those that it signs then give as their
	// authority's. Python 3.13 insists on that.
	if a.certificate, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	a.Files, err = trustFiles(der, roots, guestEnv)
	return a, err
}

// certificateFor returns a certificate for a name without its final dot, or for an address.
func (a *Authority) certificateFor(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.issued[host]; c != nil && time.Until(c.Leaf.NotAfter) > backdating {
		return c, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"bVisor"}, CommonName: host[:min(len(host), 64)]},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(year),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, &a.hostKey.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	c := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.hostKey}
	if c.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	if len(a.issued) >= maxCertificates {
		clear(a.issued)
	}
	a.issued[host] = c
	return c, nil
}
