package fleet

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/defter/defter"
)

// An error cannot travel between processes, but a sentinel such as sql.ErrNoRows is known by its type
// and text. So the record of "not found" holds a digest of each error that the loader's wraps.

// maxDigests is the most errors that a record names.
const maxDigests = 16

func digestOf(err error) uint64 { return xxhash.Sum64String(fmt.Sprintf("%T %v", err, err)) }

// encodeAbsence returns the value of the record for a loader's "not found".
func encodeAbsence(err error) []byte {
	var data []byte
	queue := []error{err}
	for range maxDigests {
		if len(queue) == 0 {
			break
		}
		err, queue = queue[0], queue[1:]
		switch wrapper := err.(type) { //nolint:errorlint // it walks the tree itself
		case interface{ Unwrap() error }:
			queue = append(queue, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			queue = append(queue, wrapper.Unwrap()...)
		}
		if err != nil && err != defter.ErrNotFound { //nolint:errorlint // only the sentinel itself goes without saying
			data = binary.BigEndian.AppendUint64(data, digestOf(err))
		}
	}
	return data
}

// decodeAbsence returns the error for a record of "not found".
func decodeAbsence(data []byte) error {
	var digests []uint64
	in := reader{rest: data}
	for len(in.rest) > 0 && len(digests) < maxDigests {
		digests = append(digests, in.uint64())
	}
	if len(digests) == 0 {
		return defter.ErrNotFound
	}
	return &sharedNotFoundError{digests}
}

// A sharedNotFoundError stands for the "not found" of another instance's loader.
type sharedNotFoundError struct{ digests []uint64 }

func (*sharedNotFoundError) Error() string { return defter.ErrNotFound.Error() }

func (e *sharedNotFoundError) Is(target error) bool {
	return target == defter.ErrNotFound || slices.Contains(e.digests, digestOf(target))
}
