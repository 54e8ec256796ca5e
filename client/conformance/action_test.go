package conformance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// actions are the verbs that the driver carries out itself.
var actions = map[string]func(p *play, f *frame, name any, fields object) error{
	"ran": (*play).ran, "saw": (*play).saw, "meet": (*play).meet, "kill": (*play).kill, "outlive": (*play).outlive, "owned": (*play).owned,
	"restart": (*play).restart, "skip": (*play).skip, "write": (*play).write, "file": (*play).file,
	"rpc": (*play).rpc, "step": (*play).step, "waiting": (*play).waiting, "decide": (*play).decide,
}

func (p *play) ran(_ *frame, want any, fields object) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	got := append([]string{}, p.bodies...)
	p.bodies = nil
	if fields["sorted"] == true {
		slices.Sort(got)
	}
	return equal("the list of bodies that ran", got, want)
}

func (*play) saw(f *frame, pattern any, _ object) error {
	return like("what the function saw", f.seen, pattern)
}

func (p *play) meet(_ *frame, place any, fields object) error {
	p.locked(func() { p.meetings[place]++ })
	return p.poll(func() (err error) {
		p.locked(func() { err = equal("the number who have come", p.meetings[place], fields["count"]) })
		return err
	})
}

func (*play) kill(f *frame, _ any, _ object) error {
	f.agent.kill()
	return nil
}

func (p *play) outlive(f *frame, _ any, _ object) error {
	select {
	case <-f.agent.dead:
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

// owned checks again and again, for a time, that the lease has not lapsed.
func (p *play) owned(_ *frame, duration any, _ object) error {
	d, err := time.ParseDuration(fmt.Sprint(duration))
	for end := time.Now().Add(d); err == nil && time.Now().Before(end); time.Sleep(d / 20) {
		var reply *pb.GetWorkflowResponse
		reply, err = p.sidecar.Operator().GetWorkflow(p.ctx, &pb.GetWorkflowRequest{WorkflowId: p.id})
		if err == nil && reply.GetWorkflow().GetOwner() == "" {
			err = errors.New("the lease has lapsed")
		}
	}
	return err
}

func (p *play) restart(*frame, any, object) error {
	p.sidecar.Restart()
	return nil
}

func (p *play) skip(_ *frame, duration any, _ object) error {
	d, err := time.ParseDuration(fmt.Sprint(duration))
	p.sidecar.Skip(d)
	return err
}

func (p *play) write(_ *frame, name any, fields object) error {
	if fields["text"] == nil {
		return os.Remove(filepath.Join(p.dir, name.(string)))
	}
	return os.WriteFile(filepath.Join(p.dir, name.(string)), []byte(fields["text"].(string)), 0o600)
}

func (p *play) file(_ *frame, name any, fields object) error {
	text, err := os.ReadFile(filepath.Join(p.dir, name.(string)))
	if errors.Is(err, fs.ErrNotExist) {
		return equal("the file", nil, fields["want"])
	}
	return errors.Join(err, equal("the file", string(text), fields["want"]))
}

func (p *play) poll(try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.ctx.Done():
			return fmt.Errorf("%w: %w", p.ctx.Err(), err)
		}
	}
}

// invoke calls the sidecar. Fields that hold JSON texts are given and returned as values.
func (p *play) invoke(name string, request object) (object, error) {
	var method protoreflect.MethodDescriptor
	for _, service := range []string{"OperatorService", "MemoryService"} {
		if d, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("stepkeep.v1." + service + "." + name)); err == nil {
			method = d.(protoreflect.MethodDescriptor)
		}
	}
	if method == nil {
		return nil, fmt.Errorf("there is no method %s", name)
	}
	request = rewrite("", request, func(key string, v any) any {
		if key == "json" {
			return string(encode(v))
		}
		return v
	}).(object)
	if method.Input().Fields().ByName("workflow_id") != nil && request["workflow_id"] == nil {
		request["workflow_id"] = p.id
	}
	in, out := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	if err := protojson.Unmarshal(encode(request), in); err != nil {
		return nil, err
	}
	// A reply that is late after the scenario's end says less than the last one did.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := p.sidecar.Client().Conn().Invoke(ctx, fmt.Sprintf("/%s/%s", method.Parent().FullName(), name), in, out, grpc.WaitForReady(true)); err != nil {
		return nil, err
	}
	reply, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(out)
	if err != nil {
		return nil, err
	}
	return rewrite("", parse(reply), func(key string, v any) any {
		if key != "json" && key != "details_json" {
			return v
		} else if v == "" {
			return nil
		} else if text, ok := v.(string); ok {
			return parse([]byte(text))
		}
		return v
	}).(object), nil
}

func (p *play) rpc(_ *frame, method any, fields object) error {
	request := maps.Clone(fields)
	maps.DeleteFunc(request, func(key string, _ any) bool { return key == "like" || key == "until" || key == "when" })
	try := func(pattern any) error {
		reply, err := p.invoke(method.(string), request)
		if err != nil || pattern == nil {
			return err
		}
		return like("the reply", reply, pattern)
	}
	if fields["until"] != nil {
		return p.poll(func() error { return try(fields["until"]) })
	}
	return try(fields["like"])
}

// step checks a step's record, and that its body was given the key on record.
func (p *play) step(_ *frame, id any, fields object) error {
	reply, err := p.invoke("GetStep", object{"step_id": id})
	if err != nil {
		return err
	}
	record := reply["step"].(object)
	record["result"], record["error"] = reply["result"], reply["error"]
	p.mu.Lock()
	defer p.mu.Unlock()
	if key, ran := p.keys[id.(string)]; ran {
		err = equal("the idempotency key that its body saw", key, record["idempotency_key"])
	}
	return errors.Join(err, like("the step", record, fields["like"]))
}

func (p *play) waiting(f *frame, id any, _ object) error {
	return p.rpc(f, "GetStep", object{"step_id": id, "until": object{"step": object{"state": "STEP_STATE_WAITING"}}})
}

// decide settles the workflow's one pending approval, once it has checked what a person is shown.
func (p *play) decide(f *frame, decision any, fields object) error {
	var pending object
	err := p.poll(func() (err error) {
		pending, err = p.invoke("ListApprovals", nil)
		return errors.Join(err, like("the list", pending, object{"approvals": []any{object{}}}))
	})
	if err != nil {
		return err
	}
	id := pending["approvals"].([]any)[0].(object)["approval_id"]
	if shown, ok := fields["shown"]; ok {
		if err := p.rpc(f, "GetApproval", object{"approval_id": id, "like": object{"action": object{"json": shown}}}); err != nil {
			return err
		}
	}
	request := object{"approval_id": id, "decision": "DECISION_" + strings.ToUpper(decision.(string)), "decided_by": "ann", "reason": "as agreed"}
	if answer, ok := fields["answer"]; ok {
		request["answer"] = object{"json": answer}
	}
	return p.rpc(f, "DecideApproval", request)
}
