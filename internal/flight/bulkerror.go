package flight

import (
	"errors"
	"fmt"
)

// A bulk loader's error is of all the keys that it left unanswered. If there are several, "not found"
// does not say which of them is absent.

// Inconclusive turns such a "not found" into a failure, which matches neither err nor what that wraps.
func Inconclusive(err error) error {
	return fmt.Errorf("defter: a bulk loader must leave absent keys out, but failed several keys with: %s", err.Error())
}

// NoteBulkError records that the node's loader was given an error of several keys. Only its cache
// knows whether that error would pass for "not found". The node may be nil.
func (n *Node) NoteBulkError(err error) {
	if n != nil {
		n.bulkError.Store(&err)
	}
}

// IsBulkError reports whether err is, or wraps, the last error that was noted.
func (n *Node) IsBulkError(err error) bool {
	noted := n.bulkError.Load()
	return noted != nil && errors.Is(err, *noted)
}
