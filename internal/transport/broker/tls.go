package broker

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"

	"msgctl/internal/config"
)

// TLS reads the files that the settings name. It returns nil for nil.
func TLS(settings *config.TLS, host string) (_ *tls.Config, err error) {
	if settings == nil {
		return nil, nil
	}
	c := &tls.Config{ServerName: cmp.Or(settings.PeerName, host), InsecureSkipVerify: !settings.Verify}
	if settings.CA != "" {
		c.RootCAs, err = readAuthorities(settings.CA)
		if err != nil {
			return nil, err
		}
	}
	if settings.Verify && (settings.AnyName || settings.AllowSelfSigned) {
		c.InsecureSkipVerify = true
		c.VerifyConnection = func(state tls.ConnectionState) error { return verifyLoosely(state.PeerCertificates, c, settings) }
	}
	if settings.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(settings.CertFile, cmp.Or(settings.KeyFile, settings.CertFile))
		if err != nil {
			return nil, Problem("cannot use the client certificate %q (%v): give PEM files, and a key without a passphrase", settings.CertFile, err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

func readAuthorities(path string) (*x509.CertPool, error) {
	files := []string{path}
	entries, _ := os.ReadDir(path) // it is usually a file
	for _, entry := range entries {
		files = append(files, filepath.Join(path, entry.Name()))
	}
	pool, found := x509.NewCertPool(), false
	for _, file := range files {
		pem, _ := os.ReadFile(file)
		found = pool.AppendCertsFromPEM(pem) || found
	}
	if !found {
		return nil, Problem("cannot read a certificate in %q: give the CA's PEM file, or a directory that holds it", path)
	}
	return pool, nil
}

// verifyLoosely makes all the checks but those that PHP's allow_self_signed and verify_peer_name turn off.
func verifyLoosely(chain []*x509.Certificate, c *tls.Config, settings *config.TLS) error {
	leaf, options := chain[0], x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if settings.AllowSelfSigned && bytes.Equal(leaf.RawIssuer, leaf.RawSubject) {
		options.Roots = x509.NewCertPool()
		options.Roots.AddCert(leaf)
	}
	// PHP still reads the common name
	if _, err := leaf.Verify(options); err != nil || settings.AnyName || leaf.Subject.CommonName == c.ServerName {
		return err
	}
	return leaf.VerifyHostname(c.ServerName)
}
