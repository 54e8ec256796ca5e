package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// fileFormat is the version of the records of an export or a backup. Each format
// only adds to the one before, so all of them can be read.
const fileFormat = 2

// readAhead is the size up to which a log is loaded beside others, so that they share commits.
const readAhead = 256 << 10

// Records returns the next record of an export or a backup, or io.EOF.
type Records func() (*pb.Record, error)

func badFile(format string, args ...any) error {
	return refusal.New(pb.Reason_REASON_INVALID, "the file cannot be used: %s", fmt.Sprintf(format, args...))
}

// nameHash ties a log's name to its history, so that it cannot come back under another name by accident.
func nameHash(begin *pb.LogBegin) []byte {
	sum := sha256.Sum256(slices.Concat(begin.GetHeadHash(), []byte(begin.GetWorkflowId()+begin.GetNamespace())))
	return sum[:]
}

// required returns the next record, and refuses a file that ends here.
func (next Records) required() (*pb.Record, error) {
	r, err := next()
	if errors.Is(err, io.EOF) {
		return nil, badFile("it is cut short or empty")
	}
	if err != nil {
		return nil, badFile("%v", err)
	}
	return r, nil
}

// manifest reads the first record of a file.
func (next Records) manifest() (*pb.Manifest, error) {
	r, err := next.required()
	if err != nil {
		return nil, err
	}
	switch format := r.GetManifest().GetFormat(); {
	case format == 0:
		return nil, badFile("it does not start with a manifest, so it is no export or backup")
	case format > fileFormat:
		return nil, badFile("it has format %d, and this version reads format %d; upgrade stepkeep", format, fileFormat)
	}
	return r.GetManifest(), nil
}

// end reads the last record of a file.
func (next Records) end() error {
	r, err := next.required()
	if err != nil {
		return err
	}
	if !r.GetEnd() {
		return badFile("it has more than its manifest says")
	}
	if _, err := next(); !errors.Is(err, io.EOF) {
		return badFile("it goes on after its end")
	}
	return nil
}

// buffer reads ahead into a log that has a given number of events. It returns the records that it
// has read, followed by the rest of the file. whole says that it has read all of the log.
func (next Records) buffer(events uint64) (_ Records, whole bool) {
	var read []*pb.Record
	var failure error
	for size := 0; events > 0 && size < readAhead; {
		r, err := next()
		if err != nil {
			failure = err
			break
		}
		read = append(read, r)
		size += 1 + proto.Size(r)
		if r.GetEvent() != nil {
			events--
		}
	}
	return func() (*pb.Record, error) {
		if len(read) > 0 {
			r := read[0]
			read = read[1:]
			return r, nil
		}
		if failure != nil {
			return nil, failure
		}
		return next()
	}, events == 0
}
