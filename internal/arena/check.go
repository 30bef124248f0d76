package arena

import (
	"errors"
	"fmt"
)

// Check verifies the arena's invariants, and that it holds so many records. It is for tests, here and in
// the arena's owners.
func (a *Arena) Check(records int) error {
	var bytes, room int64
	for number, chunk := range a.chunks {
		if chunk == nil {
			continue
		}
		bytes += int64(len(chunk))
		afterFree := false
		for ref, e := range a.extentsOf(uint32(number)) {
			if err := a.checkExtent(ref, afterFree); err != nil {
				return fmt.Errorf("extent %#x %w", ref, err)
			}
			afterFree = e.kind() == free
			if afterFree {
				room += int64(max(0, e.size()-pieceOverhead))
			} else if e.kind() != later {
				records--
			}
		}
	}
	if bytes != a.bytes || room != a.free.room || room != a.listedRoom() || records != 0 {
		return errors.New("the arena's counts are wrong")
	}
	return nil
}

func (a *Arena) checkExtent(ref Ref, afterFree bool) error {
	e := a.at(ref)
	switch {
	case e.afterFree() != afterFree || afterFree && e.kind() == free:
		return errors.New("does not know its left neighbour")
	case e.kind() == free && (e.size() == a.chunkBytes || int(e.field(e.size()-footerBytes)) != e.size()):
		return errors.New("is a whole chunk, or has the wrong footer")
	case e.kind() == whole || e.size() < leastListedSize:
	case e.next() != 0 && a.at(e.next()).prev() != ref, e.kind() == later && a.at(e.prev()).next() != ref:
		return errors.New("is badly linked")
	}
	return nil
}

// listedRoom counts only the extents that the bits lead to.
func (a *Arena) listedRoom() (room int64) {
	for size := unit; size <= a.free.largest(); size += unit {
		for ref := a.free.fitting(size); ref != 0 && a.at(ref).size() == size; ref = a.at(ref).next() {
			room += int64(size - pieceOverhead)
		}
	}
	return room
}
