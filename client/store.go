package client

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/stepkeep/stepkeep/internal/address"
)

// A storePin names in each call the store that the client first met, or the one in
// $STEPKEEP_STORE_ID. A sidecar with another store refuses the call: it has no record of the
// client's steps, and would have them all run again.
type storePin struct{ id atomic.Pointer[string] }

func newStorePin() (*storePin, error) {
	pin, id := &storePin{}, strings.TrimSpace(os.Getenv("STEPKEEP_STORE_ID"))
	if strings.Trim(id, "0123456789abcdefABCDEF") != "" {
		return nil, errors.New("$STEPKEEP_STORE_ID is not a store's ID; give the one that stepkeep health shows")
	}
	if id != "" {
		pin.id.Store(&id)
	}
	return pin, nil
}

// meet takes in the header of an Attach stream.
func (p *storePin) meet(header metadata.MD) {
	for _, id := range header.Get(address.StoreKey) {
		p.id.CompareAndSwap(nil, &id)
	}
}

func (p *storePin) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	id := p.id.Load()
	if id == nil {
		return nil, nil
	}
	return map[string]string{address.StoreKey: *id}, nil
}

func (*storePin) RequireTransportSecurity() bool { return false }
