package transport

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/stepkeep/stepkeep/internal/address"
)

// A storePin adds a store's ID to each call: the one in $STEPKEEP_STORE_ID, or else that of
// the first sidecar that the client reached. A sidecar with another store refuses the call.
// It has no record of the client's steps, so it would have them all run again.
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

// pinFirst pins the store that the header of an Attach stream names, unless one is pinned already.
func (p *storePin) pinFirst(header metadata.MD) {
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
