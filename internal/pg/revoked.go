package pg

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/jackc/pgx/v5/pgconn"
)

// refuseRevoked honours sslcrl, which pgx would pass on to the server. As in libpq, a file that does not exist is no error.
func refuseRevoked(conn *pgconn.Config) error {
	file := conn.RuntimeParams["sslcrl"]
	delete(conn.RuntimeParams, "sslcrl")
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var lists []*x509.RevocationList
	for block, rest := pem.Decode(data); block != nil && err == nil; block, rest = pem.Decode(rest) {
		var list *x509.RevocationList
		list, err = x509.ParseRevocationList(block.Bytes)
		lists = append(lists, list)
	}
	if err != nil || len(lists) == 0 {
		return fmt.Errorf("cannot read a revocation list in %q: give sslcrl a PEM file of version 2 lists", file)
	}
	configs := []*tls.Config{conn.TLSConfig}
	for _, fallback := range conn.Fallbacks {
		configs = append(configs, fallback.TLSConfig)
	}
	for _, c := range configs {
		if c != nil {
			c.VerifyConnection = func(state tls.ConnectionState) error { return checkRevoked(state.PeerCertificates, lists) }
		}
	}
	return nil
}

func checkRevoked(chain []*x509.Certificate, lists []*x509.RevocationList) error {
	for _, list := range lists {
		for _, entry := range list.RevokedCertificateEntries {
			for _, c := range chain {
				if bytes.Equal(c.RawIssuer, list.RawIssuer) && c.SerialNumber.Cmp(entry.SerialNumber) == 0 {
					return errors.New("sslcrl lists its certificate as revoked")
				}
			}
		}
	}
	return nil
}
