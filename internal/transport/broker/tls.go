package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"

	"msgctl/internal/config"
)

// TLS reads the files that the settings name. It returns nil for nil.
func TLS(settings *config.TLS, host string) (*tls.Config, error) {
	if settings == nil {
		return nil, nil
	}
	c := &tls.Config{ServerName: cmp.Or(settings.PeerName, host), InsecureSkipVerify: !settings.Verify}
	if settings.CAFile != "" {
		pem, _ := os.ReadFile(settings.CAFile)
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, Problem("cannot read a certificate in %q: give the CA's PEM file", settings.CAFile)
		}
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
