package workspace

// SetFault has fault asked before each write to the directory. An error from it
// takes the place of the write.
func (d *Dir) SetFault(fault func(op, path string) error) { d.fault = fault }
