package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// roundDelay spaces the rounds of a client that finds no sidecar working.
const roundDelay = 250 * time.Millisecond

// A ring is the addresses of a client that has several. Only the goroutine of the
// current link uses it.
type ring struct {
	endpoints []endpoint
	next      int
	last      *stay // the latest that worked, or nil
	brief     int   // how many of those in a row soon fell silent
}

// patience doubles with each round in which every sidecar worked and soon fell silent.
// The cause is then a slow network, with a large value ahead of the answers to pings.
func (r *ring) patience() int { return minPatience << min(r.brief/len(r.endpoints), 5) }

// search goes round the addresses until a sidecar works.
func (c *Client) search(ctx context.Context, l *link) (*stay, error) {
	r, began := c.ring, time.Now()
	from, why := r.endpoints[0].Text, ""
	if r.last != nil {
		from, why = r.last.Text, r.last.trouble()
		r.brief++
		if !r.last.brief.Load() {
			r.brief = 0
		}
	}
	for patient, told := r.last != nil, false; ; {
		var troubles []string
		var forbidden *refusal.Error
		passing, silent := false, false
		for range r.endpoints {
			s := c.visit(ctx, r.endpoints[r.next], r.patience())
			r.next = (r.next + 1) % len(r.endpoints)
			if s.ctx.Err() == nil {
				if s.Text != from {
					c.settings.log.Warn("moved to another Stepkeep sidecar", "addr", s.Text, "from", from, "reason", why)
				} else if told {
					c.settings.log.Info("reached the Stepkeep sidecar", "addr", s.Text)
				}
				r.last = s
				return s, nil
			} else if ctx.Err() != nil {
				return nil, ErrClosed
			}
			troubles = append(troubles, s.Text+": "+s.trouble())
			if why == "" {
				why = s.trouble()
			}
			silent = silent || errors.Is(context.Cause(s.ctx), errSilent)
			if no := refusal.FromStatus(context.Cause(s.ctx)); no != nil && status.Code(no) == codes.Unauthenticated {
				forbidden = no
			} else if no != nil { // it is a sidecar, so it is worth waiting for
				passing, patient = true, true
			}
		}

		all := strings.Join(troubles, "; ")
		switch {
		case silent: // it may only be slow
		case forbidden != nil && !passing:
			l.forbidden = forbidden
			return nil, refused(forbidden)
		case l.troubles == nil:
			l.troubles = allAway(all)
			close(l.vain)
		}
		if waited := time.Since(began); !patient && waited >= c.settings.firstContact {
			return nil, allAway(all)
		} else if !told && waited >= quietWait {
			c.settings.log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", all)
			told = true
		}
		if sleep(ctx, roundDelay) != nil {
			return nil, ErrClosed
		}
	}
}

// trouble says why a stay has ended.
func (s *stay) trouble() string {
	cause := context.Cause(s.ctx)
	message := status.Convert(cause).Message()
	if refusal.FromStatus(cause) != nil {
		return message
	} else if diagnosis := address.Diagnose(s.Text, message); diagnosis != "" && !s.greeted {
		return diagnosis
	}
	return address.Cause(message)
}

// allAway is ErrNoSidecar with what was wrong at each address.
type allAway string

func (a allAway) Error() string {
	return fmt.Sprintf("%v at any address (%s)", ErrNoSidecar, string(a))
}
func (a allAway) Unwrap() error              { return ErrNoSidecar }
func (a allAway) GRPCStatus() *status.Status { return status.New(codes.Unavailable, a.Error()) }

// following is the connection of a client with several addresses: each call goes to the
// sidecar that the link is with.
type following struct{ c *Client }

// stay waits for a working sidecar. Like gRPC, it gives up once each address has failed
// outright, unless the call has WaitForReady.
func (f following) stay(ctx context.Context, opts []grpc.CallOption) (*stay, error) {
	wait := false
	for _, opt := range opts {
		if o, ok := opt.(grpc.FailFastCallOption); ok {
			wait = !o.FailFast
		}
	}
	for {
		l, err := f.c.currentLink()
		if err != nil {
			return nil, status.Error(codes.Canceled, err.Error())
		}
		vain := l.vain
		if wait {
			vain = nil
		}
		select {
		case <-l.ready:
		case <-vain:
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		select {
		case <-l.ready:
		default:
			return nil, l.troubles
		}
		switch {
		case l.forbidden != nil:
			return nil, l.forbidden
		case l.err == nil && l.stay.ctx.Err() == nil:
			return l.stay, nil
		case errors.Is(l.err, ErrNoSidecar) && !wait:
			return nil, l.err
		}
		_ = sleep(ctx, resendDelay) // for the next link
	}
}

func (f following) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	s, err := f.stay(ctx, opts)
	if err != nil {
		return err
	}
	return s.orLeft(ctx, s.conn.Invoke(ctx, method, request, reply, opts...))
}

func (f following) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s, err := f.stay(ctx, opts)
	if err != nil {
		return nil, err
	}
	stream, err := s.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, s.orLeft(ctx, err)
	}
	return followingStream{stream, ctx, s}, nil
}

type followingStream struct {
	grpc.ClientStream
	ctx  context.Context
	stay *stay
}

func (s followingStream) RecvMsg(m any) error { return s.stay.orLeft(s.ctx, s.ClientStream.RecvMsg(m)) }

// orLeft words the error of a call that was cut off because the stay ended.
func (s *stay) orLeft(ctx context.Context, err error) error {
	if err != nil && s.ctx.Err() != nil && ctx.Err() == nil && slices.Contains([]codes.Code{codes.Canceled, codes.Unavailable}, status.Code(err)) {
		return status.Errorf(codes.Unavailable, "lost the sidecar at %s: %s", s.Text, s.trouble())
	}
	return err
}
