// Package authority reads a file of certificate authorities, the same way for a
// sidecar and for its clients.
package authority

import (
	"crypto/x509"
	"fmt"
	"os"
)

// Read returns the certificates in a PEM file, which must have at least one.
func Read(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s has no certificate in PEM", file)
	}
	return pool, nil
}
