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

func TestListsParseAsPeopleTypeThem(t *testing.T) {
	for list, want := range map[string]string{
		"a:1":                           "a:1",
		" a:1 ,\tb:2,, ":                "a:1|b:2",
		":1,127.0.0.1:1,tls://:1":       ":1|tls://:1",
		"unix:///a, b/s,c:1,unix:/d,e,": "unix:///a, b/s|c:1|unix:/d,e",
		"a:1,b,c:3":                     `"b" is not an address`,
		"a:1 b:2":                       `"a:1 b:2" is not an address`,
		"a:1;b:2":                       `"a:1;b:2" is not an address`,
		" , ":                           `" , " is not an address`,
	} {
		sidecars, err := ParseList(list)
		var got []string
		for _, s := range sidecars {
			got = append(got, s.Text)
		}
		if err != nil && !strings.HasPrefix(err.Error(), want+"; use") || err == nil && strings.Join(got, "|") != want {
			t.Errorf("%q is %q, %v; want %s", list, got, err, want)
		}
	}
}
