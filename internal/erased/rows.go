package erased

import (
	"math/bits"
	"reflect"
	"strconv"
	"sync/atomic"
	"unsafe"

	"github.com/defter/defter/internal/heapsize"
)

// A Row is an entry as a table holds it: a deadline, a value and a key, in words of 8 bytes.
//
// One writer at a time may call any method of a Row or a RowType on it. Those that say so are for readers too.
type Row struct{ p unsafe.Pointer }

const valueOffset = 8

// A RowType describes the rows for one type of key and value.
type RowType struct {
	// All that a hit needs.
	stride    uint16
	keyOffset uint16
	value     layout
	maxText   int16
	kind      kind
	wordMask  uintptr

	keys     *Keys
	values   *Type
	array    reflect.Type // a slice of rows, which tells the collector where the pointers are
	pointers bool
}

// NewRowType takes the length of the longest text, from TextRoom. It means nothing unless the keys are strings.
func NewRowType(keys *Keys, values *Type, maxText int) *RowType {
	t := &RowType{keys: keys, values: values, value: values.layout, kind: keys.kind, wordMask: keys.wordMask}
	var fields []reflect.StructField
	add := func(l layout) {
		for ; l > noWords || len(fields)%int(8/wordSize) != 0; l >>= 1 {
			field := reflect.StructField{Name: "W" + strconv.Itoa(len(fields)), Type: reflect.TypeFor[uintptr]()}
			if l > noWords && l&1 != 0 {
				field.Type, t.pointers = reflect.TypeFor[unsafe.Pointer](), true
			}
			fields = append(fields, field)
		}
	}
	add(noWords << (valueOffset / wordSize))
	add(values.layout)
	t.maxText = NoText
	switch {
	case keys.kind == stringKind:
		t.keyOffset, t.maxText = uint16(uintptr(len(fields))*wordSize), int16(maxText)
		add(onePointer)
		add(noWords << (uintptr(max(8, maxText)) / wordSize))
	case keys.size > 0:
		t.keyOffset = uint16(uintptr(len(fields)) * wordSize)
		add(keys.layout)
	case values.size == 0:
		add(noWords << 1) // or a pointer to the value would lie past the last row
	}
	t.stride, t.array = uint16(uintptr(len(fields))*wordSize), reflect.SliceOf(reflect.StructOf(fields))
	return t
}

// Size returns the bytes of a row.
func (t *RowType) Size() int64 { return int64(t.stride) }

// HasPointers reports whether the collector must see the rows.
func (t *RowType) HasPointers() bool { return t.pointers }

// MaxText returns the length of the longest text, or NoText.
func (t *RowType) MaxText() int { return int(t.maxText) }

// BoxBytes returns the heap that the boxes of a row take.
func (t *RowType) BoxBytes() int64 { return t.keys.boxBytes() + t.values.boxBytes() }

func (t *Type) boxBytes() int64 {
	if !t.boxed {
		return 0
	}
	return heapsize.OfType(t.holder)
}

// Rows is an array of rows. It has a copy of its type, which spares a hit a pointer to follow.
type Rows struct {
	first unsafe.Pointer
	RowType
}

// Make returns n rows, of at least one.
func (t *RowType) Make(n int) Rows { return Rows{reflect.MakeSlice(t.array, n, n).UnsafePointer(), *t} }

// Carve is Make from the start of a block, for rows that have no pointers. It returns the rest of the block.
func (t *RowType) Carve(block []byte, n int) (rows Rows, rest []byte) {
	return Rows{unsafe.Pointer(unsafe.SliceData(block)), *t}, block[n*int(t.stride):]
}

// At returns the i'th row, which must exist. It is for readers too.
func (r *Rows) At(i uint32) Row { return Row{unsafe.Add(r.first, uintptr(i)*uintptr(r.stride))} }

// Deadline is for readers too.
func (r Row) Deadline() int64 { return atomic.LoadInt64((*int64)(r.p)) }

// SetDeadline changes the deadline.
func (r Row) SetDeadline(deadline int64) {
	if *(*int64)(r.p) != deadline {
		atomic.StoreInt64((*int64)(r.p), deadline)
	}
}

// Start returns the row's first byte, for a prefetch.
func (r Row) Start() *byte { return (*byte)(r.p) }

// LoadWord copies the i'th word of a value that is not boxed, if it has that many. It is for readers too. A run of calls
// with constant indices compiles to a move for each word, which a loop does not.
func (t *RowType) LoadWord(r Row, to Ptr, i uintptr) {
	if t.value>>i > noWords {
		if t.value>>i&1 != 0 {
			*(*unsafe.Pointer)(unsafe.Add(to.p, i*wordSize)) = atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(r.p, valueOffset+i*wordSize)))
		} else {
			*(*uintptr)(unsafe.Add(to.p, i*wordSize)) = atomic.LoadUintptr((*uintptr)(unsafe.Add(r.p, valueOffset+i*wordSize)))
		}
	}
}

// LoadFrom is LoadWord for the words from the i'th on.
func (t *RowType) LoadFrom(r Row, to Ptr, i uintptr) {
	if t.value>>i > noWords {
		t.loadFrom(r, to, i)
	}
}

func (t *RowType) loadFrom(r Row, to Ptr, i uintptr) {
	(t.value >> i).load(unsafe.Add(to.p, i*wordSize), unsafe.Add(r.p, valueOffset+i*wordSize))
}

// LoadValue copies the value. It is for readers too.
func (t *RowType) LoadValue(r Row, to Ptr) { t.values.load(to, unsafe.Add(r.p, valueOffset)) }

// Value returns the value where it lies. The caller must not change it.
func (t *RowType) Value(r Row) Ptr { return t.values.at(unsafe.Add(r.p, valueOffset)) }

// SetValue changes the value.
func (t *RowType) SetValue(r Row, value Ptr) { t.values.store(unsafe.Add(r.p, valueOffset), value) }

func (t *RowType) key(r Row) unsafe.Pointer { return unsafe.Add(r.p, t.keyOffset) }

// HasWord is Has for keys that are words. It is short enough to be inlined.
func (t *RowType) HasWord(r Row, key Ptr) bool {
	return (atomic.LoadUintptr((*uintptr)(unsafe.Add(r.p, t.keyOffset)))^*(*uintptr)(key.p))&t.wordMask == 0
}

// FitsText reports whether the rows would keep the key as a text.
func (t *RowType) FitsText(key Ptr) bool {
	return t.kind == stringKind && len(*(*string)(key.p)) <= int(t.maxText)
}

// Text returns the row's key, which must be a string.
func (t *RowType) Text(r Row) *Text { return (*Text)(unsafe.Add(r.p, t.keyOffset)) }

// Has reports whether the row has the key. It is for readers too, for whom the answer holds only if the row's
// sequence number is still as they have seen it.
func (t *RowType) Has(r Row, key Ptr, sequence *atomic.Uint32, seen uint32) bool {
	switch {
	case t.kind == wordKind:
		return t.HasWord(r, key)
	case t.kind == otherKind:
		return t.keys.equalShared(hide(key.p), t.key(r), sequence, seen)
	case t.FitsText(key):
		return t.Text(r).has(key)
	default:
		return t.Text(r).hasString(*(*string)(key.p), sequence, seen)
	}
}

// SetKey changes the key.
func (t *RowType) SetKey(r Row, key Ptr) {
	if t.kind == stringKind {
		t.Text(r).store(key, int(t.maxText))
		return
	}
	t.keys.store(t.key(r), key)
}

// CopyKey assigns the row's key to a variable. For a text it allocates.
func (t *RowType) CopyKey(r Row, to Ptr) {
	if t.kind == stringKind {
		*(*string)(to.p) = t.Text(r).string()
		return
	}
	t.keys.Copy(to, t.keys.at(t.key(r)))
}

// IsText reports whether the row's key is a text.
func (t *RowType) IsText(r Row) bool { return t.kind == stringKind && t.Text(r).isText() }

// KeyLength needs keys that are strings.
func (t *RowType) KeyLength(r Row) int { return t.Text(r).len() }

// Hash returns that of the row's key.
func (t *RowType) Hash(r Row) uint64 {
	if t.kind != stringKind {
		return t.keys.Hash(t.keys.at(t.key(r)))
	}
	var buffer [MaxText]byte
	key := Var[string]{V: t.Text(r).view(&buffer)}
	return t.keys.Hash(To(&key))
}

// Release lets go of what the row points to. What is left is not a valid row.
func (t *RowType) Release(r Row) {
	t.values.layout.release(unsafe.Add(r.p, valueOffset))
	if t.kind == stringKind {
		t.Text(r).release()
	} else {
		t.keys.layout.release(t.key(r))
	}
}

// Copy fills a row that no reader can reach yet, from one whose type may differ in its texts.
func (t *RowType) Copy(to Row, fromType *RowType, from Row) {
	*(*int64)(to.p) = *(*int64)(from.p)
	t.values.layout.copy(unsafe.Add(to.p, valueOffset), unsafe.Add(from.p, valueOffset))
	switch {
	case t.kind != stringKind:
		t.keys.layout.copy(t.key(to), t.key(from))
	case t.maxText == fromType.maxText:
		words := uintptr(t.stride-t.keyOffset) / wordSize
		(noWords<<words | 1).copy(t.key(to), t.key(from))
	default:
		t.Text(to).store(To(&Var[string]{V: fromType.Text(from).string()}), int(t.maxText))
	}
}

// copy is store without the cost of atomics.
func (l layout) copy(to, from unsafe.Pointer) {
	for i := range uintptr(bits.Len32(uint32(l)) - 1) {
		if at := i * wordSize; l>>i&1 != 0 {
			*(*unsafe.Pointer)(unsafe.Add(to, at)) = *(*unsafe.Pointer)(unsafe.Add(from, at))
		} else {
			*(*uintptr)(unsafe.Add(to, at)) = *(*uintptr)(unsafe.Add(from, at))
		}
	}
}

// A Scratch holds a copy of a row's key, and makes no allocation for a text. The zero Scratch is ready for use.
type Scratch struct {
	key  Ptr
	text [MaxText]byte
}

// Borrow returns the row's key. That is valid until the Scratch is used again, so whoever keeps it must go
// through Keep.
func (s *Scratch) Borrow(t *RowType, r Row) Key {
	if s.key.p == nil {
		s.key = t.keys.New()
	}
	if t.kind == stringKind {
		*(*string)(s.key.p) = t.Text(r).view(&s.text)
	} else {
		t.CopyKey(r, s.key)
	}
	return t.keys.Key(s.key)
}

// Clear lets go of what the key points to.
func (s *Scratch) Clear(keys *Keys) {
	if s.key.p != nil {
		keys.Clear(s.key)
	}
}
