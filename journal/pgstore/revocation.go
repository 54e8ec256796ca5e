package pgstore

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// revocations are the lists of revoked certificates that sslcrl and sslcrldir name. They
// are read for each connection, so a newer list needs no restart, and are trusted as
// the file of root certificates is.
type revocations struct{ file, dir string }

// check refuses a server unless each of its certificates is absent from a current list of its issuer.
func (r revocations) check(state tls.ConnectionState) error {
	lists, err := r.read()
	if err != nil {
		return fmt.Errorf("reading sslcrl or sslcrldir: %w", err)
	}
	for _, certificate := range state.PeerCertificates {
		covered := false
		for _, list := range lists {
			if !bytes.Equal(list.RawIssuer, certificate.RawIssuer) {
				continue
			}
			for _, entry := range list.RevokedCertificateEntries {
				if entry.SerialNumber.Cmp(certificate.SerialNumber) == 0 {
					return fmt.Errorf("the certificate of %q has been revoked", certificate.Subject)
				}
			}
			covered = covered || list.NextUpdate.IsZero() || time.Now().Before(list.NextUpdate)
		}
		if !covered {
			return fmt.Errorf("sslcrl and sslcrldir have no current list from %q", certificate.Issuer)
		}
	}
	return nil
}

func (r revocations) read() ([]*x509.RevocationList, error) {
	var paths []string
	if r.file != "" {
		paths = append(paths, r.file)
	}
	if r.dir != "" {
		entries, err := os.ReadDir(r.dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			// These are the names that "openssl rehash" gives to lists, and the only ones that libpq reads.
			hashed, _ := filepath.Match("*.r[0-9]*", entry.Name())
			if hashed {
				paths = append(paths, filepath.Join(r.dir, entry.Name()))
			}
		}
	}
	var lists []*x509.RevocationList
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type != "X509 CRL" {
				continue
			}
			list, err := x509.ParseRevocationList(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			lists = append(lists, list)
		}
	}
	return lists, nil
}
