package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func validateListMemory(req *pb.ListMemoryRequest) error {
	return cmp.Or(namespace(req), limit.Text("prefix", req.GetPrefix(), limit.MemoryKey))
}

func validateWriteMemory(req *pb.WriteMemoryRequest) error {
	return cmp.Or(memoryWrite(req.GetWrite()), requestID(req))
}

func validateGovernNamespace(req *pb.GovernNamespaceRequest) error {
	if req.Governed == nil {
		return invalid("governed is missing; set it to true or false")
	}
	return cmp.Or(namespace(req), requestID(req))
}

func namespace[Req interface{ GetNamespace() string }](req Req) error {
	return limit.ID("namespace", req.GetNamespace(), limit.Name)
}

type keyRequest interface {
	GetNamespace() string
	GetKey() string
}

func memoryKey[Req keyRequest](req Req) error {
	return limit.MemoryPlace(req.GetNamespace(), req.GetKey())
}

func memoryWrite(w *pb.MemoryWrite) error {
	if w == nil {
		return invalid("write is missing; give it a namespace, a key and a change")
	}
	err := cmp.Or(limit.MemoryPlace(w.GetNamespace(), w.GetKey()), duration("expires_in", w.GetExpiresIn(), 0, maxDuration),
		limit.Size("the value", len(w.GetJson()), limit.MemoryValue))
	if _, puts := w.GetChange().(*pb.MemoryWrite_Json); err == nil && puts {
		return checkJSON("the value", w.GetJson())
	}
	if err == nil && !w.GetDelete() && w.GetRevertTo() == 0 {
		return invalid("the change is missing; set one of json, delete and revert_to, whose versions count from 1")
	}
	return err
}
