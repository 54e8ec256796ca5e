package client

import "github.com/stepkeep/stepkeep/client/internal/modelcall"

func init() {
	modelcall.SpendOnce = spendOnce
}
