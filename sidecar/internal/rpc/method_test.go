package rpc

import (
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAServiceIsNotServedWithAMissingOrMistakenRow(t *testing.T) {
	for want, mistake := range map[string]func(map[string]method){
		"no unary row for PauseWorkflow":       func(table map[string]method) { delete(table, "PauseWorkflow") },
		"no streaming row for Verify":          func(table map[string]method) { table["Verify"] = table["GetStep"] },
		"PauseWorkflow takes a GetStepRequest": func(table map[string]method) { table["PauseWorkflow"] = table["GetStep"] },
	} {
		s := &Server{}
		s.methods = s.methodTable()
		mistake(s.methods)
		if err := s.register(pb.OperatorService_ServiceDesc); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
