package pg

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"testing"

	"msgctl/internal/config"
)

func TestRevokedCertificateIsRefused(t *testing.T) {
	_, key, _ := ed25519.GenerateKey(nil)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, SubjectKeyId: []byte{1}, KeyUsage: x509.KeyUsageCRLSign}
	revoked := []x509.RevocationListEntry{{SerialNumber: big.NewInt(7), RevocationTime: ca.NotBefore.AddDate(2000, 0, 0)}}
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1), RevokedCertificateEntries: revoked}, ca, key)
	file := t.TempDir() + "/crl.pem"
	if err != nil || os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list}), 0o600) != nil {
		t.Fatal(err)
	}
	database, _ := config.ParseDatabaseURL("postgresql://a,b/shop?sslmode=require&sslcrl="+file, "URL")
	cfg, err := poolConfig(database)
	if err != nil {
		t.Fatal(err)
	}
	for serial, refused := range map[int64]bool{7: true, 8: false} {
		der, _ := x509.CreateCertificate(rand.Reader, &x509.Certificate{SerialNumber: big.NewInt(serial)}, ca, key.Public(), key)
		leaf, _ := x509.ParseCertificate(der)
		for _, host := range []*tls.Config{cfg.ConnConfig.TLSConfig, cfg.ConnConfig.Fallbacks[0].TLSConfig} {
			if err := host.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}}); (err != nil) != refused {
				t.Errorf("serial number %d: got %v", serial, err)
			}
		}
	}
}
