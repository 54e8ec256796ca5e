package address

import (
	"strings"
	"testing"
)

func TestAddressesParseAsPeopleTypeThem(t *testing.T) {
	for addr, want := range map[string]string{
		"127.0.0.1:7420":       "tcp 127.0.0.1:7420",
		" localhost:0\r\n":     "tcp localhost:0",
		":7420":                "tcp 127.0.0.1:7420",
		"[::1]:7420":           "tcp [::1]:7420",
		"unix:///run/a b.sock": "unix /run/a b.sock",
		"unix:/run/s":          "unix /run/s",
		"unix:s":               "unix s",
	} {
		if network, address, err := Parse(addr); err != nil || network+" "+address != want {
			t.Errorf("%q is %s %s, %v; want %s", addr, network, address, err, want)
		}
	}
}

func TestWhatIsNoAddressIsRefusedWithAnExample(t *testing.T) {
	for _, addr := range []string{"", "7420", "localhost", "localhost:", "localhost:http", ":65536", ":-1", "::1:7420", "http://localhost:7420", "/run/s", "unix:", "unix://"} {
		if _, _, err := Parse(addr); err == nil || !strings.Contains(err.Error(), Default) {
			t.Errorf("%q: %v", addr, err)
		}
	}
}
