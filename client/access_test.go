package client_test

import (
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

// Dial makes no connection, so nothing here leaves the machine.
func TestATokenGoesInTheClearOnlyToThisMachineOrWhenToldTo(t *testing.T) {
	const elsewhere = "sidecar.invalid:7420"
	try := func(addr string, opts ...client.DialOption) error {
		c, err := client.Dial(addr, append(opts, client.Token("s"))...)
		if err == nil {
			err = c.Close()
		}
		return err
	}
	if err := try(elsewhere); err == nil || !strings.Contains(err.Error(), "use the address tls://"+elsewhere) {
		t.Errorf("got %v", err)
	}
	for _, err := range []error{try("tls://" + elsewhere), try(elsewhere, client.Insecure()), try("localhost:1"), try("[::1]:1"), try(":1"), try("unix:///s")} {
		if err != nil {
			t.Error(err)
		}
	}
}
