package pgstore

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
)

// wantOpen opens a store, and wants an error that has this text, or none if the text is empty.
func wantOpen(t *testing.T, url, want string) {
	t.Helper()
	s, err := Open(t.Context(), url, quiet)
	if err == nil {
		ok(t, s.Close())
	}
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Errorf("%s: got %v, want %q", url, err, want)
	}
}

func TestTheParametersOfLibpqWorkOrAreRefusedByName(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	for parameters, want := range map[string]string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=9000": "",
		"keepalives=0&gssencmode=disable&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres":               "",
		"gssencmode=prefer&sslcompression=0&requiressl=0&sslsni=1&sslcertmode=allow&requirepeer=postgres": "",
		"client_encoding=auto&fallback_application_name=agent&load_balance_hosts=random&replication=off":  "",
		"connect_timeout=10&target_session_attrs=any&channel_binding=prefer&options=-c%20work_mem%3D8MB":  "",
		"hostaddr=&sslcrl=&keepalives=&oauth_issuer=":                                                     "",

		"keepalives_idle=soon":             "keepalives_idle must be a whole number",
		"gssencmode=require":               "has no GSSAPI",
		"replication=database":             "remove replication",
		"requiressl=1":                     "contradicts sslmode=disable",
		"requiressl=1&sslmode=prefer":      "server refused TLS",
		"ssl_min_protocol_version=SSLv3":   "must be TLSv1",
		"ssl_max_protocol_version=TLSv1.1": "is below ssl_min_protocol_version",
		"oauth_client_secret=hunter2":      "does not support oauth_client_secret",
		"hostaddr=localhost":               "numeric IP addresses",
		"hostaddr=127.0.0.1,127.0.0.1":     "1 hosts and 2 addresses",
	} {
		wantOpen(t, url+"&"+parameters, want)
	}
}

func TestHostaddrSaysWhereEachHostIs(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"postgres://a.invalid/db?hostaddr=127.0.0.2&sslmode=verify-full":           "127.0.0.2:5432 as a.invalid",
		"postgres:///db?hostaddr=127.0.0.2,::1&port=1,2&sslmode=disable":           "127.0.0.2:1, ::1:2",
		"postgres://a.invalid:1,a.invalid:1/db?hostaddr=127.0.0.2,&sslmode=prefer": "127.0.0.2:1 as a.invalid, 127.0.0.2:1, a.invalid:1 as a.invalid, a.invalid:1",
		"postgres:///db?host=/a%20b,b.invalid&hostaddr=,127.0.0.2&sslmode=allow":   "/a b:5432, 127.0.0.2:5432, 127.0.0.2:5432 as b.invalid",
	} {
		place, err := parse(url)
		ok(t, err)
		var got []string
		for _, route := range routes(&place.config.ConnConfig.Config) {
			text := fmt.Sprintf("%s:%d", route.Host, route.Port)
			if route.TLSConfig != nil {
				text += " as " + route.TLSConfig.ServerName
			}
			got = append(got, text)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s leads to %q, want %s", url, got, want)
		}
	}
}

func TestParametersComeFromTheEnvironmentAndAServiceToo(t *testing.T) {
	server := pgtest.Shared(t)
	url := strings.Replace(server.NewURL(), "127.0.0.1", "db.invalid", 1)
	t.Setenv("PGHOSTADDR", "127.0.0.1")
	t.Setenv("PGGSSENCMODE", "require")
	t.Setenv("PGSERVICEFILE", server.File(t, "services", []byte("[agents]\ngssencmode=disable\nkeepalives=1\n")))
	wantOpen(t, url, "has no GSSAPI")
	wantOpen(t, url+"&gssencmode=prefer", "")
	wantOpen(t, url+"&service=agents", "")
}

func TestTheParametersOfTLSAreEnforced(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ok(t, err)
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(7),
		Subject:               pkix.Name{CommonName: "db"},
		DNSNames:              []string{"db.invalid"},
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}
	file := func(name, kind string, der []byte, err error) string {
		ok(t, err)
		return server.File(t, name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certificateFile := file("db.crt", "CERTIFICATE", der, err)
	certificate, err := x509.ParseCertificate(der)
	ok(t, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	keyFile := file("db.key", "PRIVATE KEY", der, err)
	list := func(name string, serial int64, lasts time.Duration) string {
		der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), NextUpdate: time.Now().Add(lasts), ThisUpdate: time.Now().Add(-2 * time.Hour),
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: big.NewInt(serial), RevocationTime: time.Now()}},
		}, certificate, key)
		return file(name, "X509 CRL", der, err)
	}
	revoking := list("0a1b2c3d.r0", 7, time.Hour)

	pooler := server.Pooler(t, "client_tls_sslmode = allow", "client_tls_protocols = tlsv1.2",
		"client_tls_cert_file = "+certificateFile, "client_tls_key_file = "+keyFile)
	_, port, _ := net.SplitHostPort(pooler.Addr)
	url := withParameters(server.NewURL(), "host", "db.invalid", "hostaddr", "127.0.0.1", "port", port, "sslmode", "verify-full",
		"sslrootcert", certificateFile)
	for parameter, want := range map[[2]string]string{
		{"ssl_max_protocol_version", "TLSv1.2"}:       "",
		{"ssl_min_protocol_version", "TLSv1.3"}:       "protocol version",
		{"host", "other.invalid"}:                     "not other.invalid",
		{"sslcrl", list("others.crl", 8, time.Hour)}:  "",
		{"sslcrl", list("old.crl", 8, -time.Hour)}:    "no current list",
		{"sslcrl", revoking}:                          "has been revoked",
		{"sslcrldir", filepath.Dir(revoking)}:         "has been revoked",
		{"sslcrl", filepath.Join(os.DevNull, "none")}: "reading sslcrl",
	} {
		wantOpen(t, withParameters(url, parameter[0], parameter[1]), want)
	}
}
