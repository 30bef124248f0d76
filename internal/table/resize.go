package table

import "github.com/defter/defter/internal/erased"

const (
	minPlaces  = 6
	maxPlaces  = 1 << placeBits
	splitAbove = 3000 // places
	mergeBelow = 1024 // entries in two neighbouring segments
)

func (t *Table) newSegment(prefix uint64, depth, places int, rows *erased.RowType, columns Columns) *segment {
	seg := &segment{
		tick:         &t.Tick,
		places:       places,
		leastLen:     t.config.leastLen(places),
		prefix:       prefix,
		depth:        depth,
		freed:        noPlace,
		allocated:    columns,
		present:      columns & Order.Set(),
		sharedColumn: t.config.Shared,
		due:          Never,
	}
	mapped := t.mapArrays(seg)
	if !mapped {
		seg.buckets, seg.rows = make([]bucket, bucketsFor(places)), rows.Make(places)
	}
	seg.dues = make([]int64, groups(len(seg.buckets)))
	for i := range seg.dues {
		seg.dues[i] = Never
	}
	for rest := columns; rest != 0; rest &= rest - 1 {
		seg.columns[rest.first()] = make([]int64, len(seg.buckets)*slots)
	}

	if last := len(t.freeIDs) - 1; last >= 0 {
		seg.id, t.freeIDs = t.freeIDs[last], t.freeIDs[:last]
		t.segments[seg.id] = seg
	} else {
		seg.id, t.segments = uint32(len(t.segments)), append(t.segments, seg)
	}
	t.bytes += t.sizeOf(places, columns)
	return seg
}

// retire forgets a segment whose entries have been moved.
func (t *Table) retire(seg *segment) {
	t.segments[seg.id] = nil
	t.freeIDs = append(t.freeIDs, seg.id)
	t.bytes -= t.sizeOf(seg.places, seg.allocated)
	if t.newest.segment == seg {
		t.newest = Slot{}
	}
	seg.unmap()
}

// publish makes the directory point to the segment.
func (t *Table) publish(seg *segment) {
	seg.share()
	dir := *t.directory.Load()
	first := dir.index(seg.prefix)
	for i := range len(dir) >> seg.depth {
		dir[first+i].Store(seg)
	}
	if seg.depth == 0 {
		t.sole.Store(seg)
	}
}

// hashes returns those of the segment's keys, by place.
func (t *Table) hashes(seg *segment) []uint64 {
	hashes := make([]uint64, seg.places)
	for slot := range seg.all() {
		hashes[slot.place] = t.hashOf(slot)
	}
	return hashes
}

// move copies an entry to a segment that is not published yet.
func (t *Table) move(from Slot, hash uint64, seg *segment) {
	to := seg.adopt(from, hash)
	seg.present |= from.segment.present
	for rest := from.segment.present; rest != 0; rest &= rest - 1 {
		seg.columns[rest.first()][to.at] = from.Attr(rest.first())
	}
	if from.segment.due != Never {
		to.Hasten(t.config.Due(to))
	}
	if t.Moved != nil {
		t.Moved(to)
	}
}

// rebuild replaces one segment, or two that are siblings, with one of the depth and size.
func (t *Table) rebuild(depth, places int, old ...*segment) *segment {
	first, last := old[0], old[len(old)-1]
	seg := t.newSegment(min(first.prefix, last.prefix), depth, places, t.rowsFor(old...), first.allocated|last.allocated)
	for _, from := range old {
		for slot := range from.all() {
			t.move(slot, t.hashOf(slot), seg)
		}
	}
	t.publish(seg)
	for _, from := range old {
		t.retire(from)
	}
	return seg
}

// Keys that arrive in the order of their hashes, as when a cache restores its own snapshot, all fall in
// one half of a segment. Such a segment grows past splitAbove, which marks it as lopsided. It then splits
// at every step, however unevenly. Its steps are so short that it is spread before it reaches maxPlaces.
const lopsidedStep = (maxPlaces - splitAbove) / (maxDepth + 2)

func (s *segment) lopsided() bool { return s.places > splitAbove }

// grownSizes returns the most places that the segment may have after it grows, and that each half may
// have if it splits instead.
func (t *Table) grownSizes(seg *segment) (whole, half int) {
	if seg.lopsided() {
		return seg.places + lopsidedStep, seg.places + lopsidedStep
	}
	whole = t.config.fit(seg.places + max(4, seg.places/12))
	if whole <= splitAbove {
		return whole, 0
	}
	return splitAbove + lopsidedStep, t.config.fit(seg.places/2 + seg.places/24)
}

func (t *Table) grow(seg *segment) {
	whole, half := t.grownSizes(seg)
	if half == 0 {
		t.rebuild(seg.depth, whole, seg)
		return
	}
	if seg.depth == maxDepth {
		panic("table: thousands of keys have the same hash")
	}

	hashes, upper := t.hashes(seg), 0
	for _, hash := range hashes {
		upper += seg.half(hash)
	}
	switch lower := seg.len - upper; {
	case seg.lopsided():
		t.split(seg, hashes, lower+lopsidedStep, upper+lopsidedStep)
	case max(lower, upper) < half:
		t.split(seg, hashes, half, half)
	default:
		t.rebuild(seg.depth, whole, seg)
	}
}

// half returns the bit of the hash by which the segment would split.
func (s *segment) half(hash uint64) int { return int(hash << s.depth >> 63) }

// split replaces the segment with two of the sizes.
func (t *Table) split(seg *segment, hashes []uint64, lower, upper int) {
	if length := len(*t.directory.Load()); length == 1<<seg.depth {
		t.resizeDirectory(2 * length)
	}
	rows := t.rowsFor(seg)
	halves := [...]*segment{
		t.newSegment(seg.prefix, seg.depth+1, lower, rows, seg.allocated),
		t.newSegment(seg.prefix|1<<(63-seg.depth), seg.depth+1, upper, rows, seg.allocated),
	}
	for slot := range seg.all() {
		hash := hashes[slot.place]
		t.move(slot, hash, halves[seg.half(hash)])
	}
	t.publish(halves[0])
	t.publish(halves[1])
	t.sole.Store(nil)
	t.retire(seg)
}

// leastLen leaves a third of the places free, or at a FlatRate a fifth. A few more spare a small table from
// resizing back and forth.
func (c *Config) leastLen(places int) int {
	if c.FlatRate {
		return places - places/5 - minPlaces
	}
	return places - places/3 - minPlaces
}

func (s *segment) sparse() bool { return s.len < s.leastLen }

// Trim shrinks the segment from which the slot's entry was removed, if it is sparse. It never raises
// Bytes. No other Trim or Insert may have come since the removal.
func (t *Table) Trim(removed Slot) {
	if removed.segment.sparse() {
		t.shrink(removed.segment)
	}
}

func (t *Table) shrunkSize(entries int) int {
	return min(t.config.fit(entries+max(minPlaces, entries/12)), splitAbove)
}

// shrink merges the segment with its sibling for as long as both are small, or else cuts it down.
func (t *Table) shrink(seg *segment) {
	for seg.depth > 0 {
		sibling := t.segmentOf(seg.prefix ^ 1<<(64-seg.depth))
		if sibling.depth != seg.depth || seg.len+sibling.len >= mergeBelow {
			break
		}
		places := t.shrunkSize(seg.len + sibling.len)
		if t.sizeOf(places, seg.allocated|sibling.allocated) > t.sizeOf(seg.places, seg.allocated)+t.sizeOf(sibling.places, sibling.allocated) {
			break
		}
		seg = t.rebuild(seg.depth-1, places, seg, sibling)
		t.trimDirectory(seg.depth + 1)
	}
	if places := t.shrunkSize(seg.len); seg.sparse() && places < seg.places {
		t.rebuild(seg.depth, places, seg)
	}
}

// trimDirectory halves the directory if the last segments of its full depth have just merged.
func (t *Table) trimDirectory(merged int) {
	dir := *t.directory.Load()
	if len(dir) != 1<<merged {
		return
	}
	// Sweeps go forward, so a pair that differs is soonest found from the end.
	for i := len(dir) - 2; i >= 0; i -= 2 {
		if dir[i].Load() != dir[i+1].Load() {
			return
		}
	}
	t.resizeDirectory(len(dir) / 2)
}

func (t *Table) resizeDirectory(length int) {
	old, dir := *t.directory.Load(), make(directory, length)
	for i := range dir {
		dir[i].Store(old[uint64(i)*uint64(len(old))/uint64(length)].Load())
	}
	t.directory.Store(&dir)
	t.bytes += directoryBytes(length) - directoryBytes(len(old))
}
