package erased

import (
	"encoding/binary"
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
	value     Layout
	maxText   int16
	kind      kind
	wordMask  uintptr

	keys     *Keys
	values   *Type
	array    reflect.Type // a slice of rows, which tells the collector where the pointers are
	pointers []uintptr    // their offsets
}

// NewRowType takes the length of the longest text, from TextRoom. It means nothing unless the keys are strings.
func NewRowType(keys *Keys, values *Type, maxText int) *RowType {
	t := &RowType{keys: keys, values: values, value: values.layout, kind: keys.kind, wordMask: keys.wordMask}
	var fields []reflect.StructField
	add := func(l Layout) {
		for ; l > noWords || len(fields)%int(8/wordSize) != 0; l >>= 1 {
			field := reflect.StructField{Name: "W" + strconv.Itoa(len(fields)), Type: reflect.TypeFor[uintptr]()}
			if l > noWords && l&1 != 0 {
				field.Type = reflect.TypeFor[unsafe.Pointer]()
				t.pointers = append(t.pointers, uintptr(len(fields))*wordSize)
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
		add(OnePointer)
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
func (t *RowType) HasPointers() bool { return len(t.pointers) > 0 }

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

// ValueLayout lets a reader copy the commonest values with a move for each word, which LoadValue's loop is not.
func (t *RowType) ValueLayout() Layout { return t.value }

// LoadWord copies the i'th word of the value, which is no pointer.
func (r Row) LoadWord(to Ptr, i uintptr) {
	*(*uintptr)(unsafe.Add(to.p, i*wordSize)) = atomic.LoadUintptr((*uintptr)(unsafe.Add(r.p, valueOffset+i*wordSize)))
}

// LoadPointer copies the i'th word of the value, which is a pointer.
func (r Row) LoadPointer(to Ptr, i uintptr) {
	*(*unsafe.Pointer)(unsafe.Add(to.p, i*wordSize)) = atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(r.p, valueOffset+i*wordSize)))
}

// LoadInline is LoadValue for a value that is not boxed, and is short enough to be inlined.
func (t *RowType) LoadInline(r Row, to Ptr) { t.value.load(to.p, unsafe.Add(r.p, valueOffset)) }

// LoadValue copies the value. It is for readers too.
func (t *RowType) LoadValue(r Row, to Ptr) { t.values.load(to, unsafe.Add(r.p, valueOffset)) }

// Value returns the value where it lies. The caller must not change it.
func (t *RowType) Value(r Row) Ptr { return t.values.at(unsafe.Add(r.p, valueOffset)) }

// SetValue changes the value.
func (t *RowType) SetValue(r Row, value Ptr) {
	t.values.store(unsafe.Add(r.p, valueOffset), value)
}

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
	if t.kind == wordKind {
		return t.HasWord(r, key)
	}
	if t.kind == otherKind {
		return t.keys.equalShared(hide(key.p), t.key(r), sequence, seen)
	}
	text, n := t.Text(r), Len(key)
	if n > int(t.maxText) {
		return text.hasString(*(*string)(key.p), sequence, seen)
	}
	if !text.HasLen(n) {
		return false
	}
	if n <= PairBytes/2 {
		return text.HasShort(ShortPair(key))
	}
	return text.HasPair(0, PairAt(key, 0)) && // a loop would take twice the instructions
		(n <= PairBytes || text.HasPair(1, PairAt(key, 1)) &&
			(n <= 2*PairBytes || text.HasPair(2, PairAt(key, 2)) &&
				(n <= 3*PairBytes || text.HasPair(3, PairAt(key, 3)))))
}

// SetKey changes the key.
func (t *RowType) SetKey(r Row, key Ptr) {
	if t.kind != stringKind {
		t.keys.store(t.key(r), key)
		return
	}
	k, n := t.Text(r), Len(key)
	data := *(*unsafe.Pointer)(key.p)
	if n > int(t.maxText) {
		atomic.StorePointer(&k.data, data)
		storeWord(k.word(0), uint64(n))
		return
	}
	if length := unsafe.Pointer(&lengths[n]); k.data != length {
		atomic.StorePointer(&k.data, length)
	}
	if n <= PairBytes/2 {
		storeWord(k.word(0), ShortPair(key).first)
		return
	}
	for at := 0; 2*at < n; at += 8 {
		words := (*[2]uint64)(unsafe.Add(unsafe.Pointer(k), 8+2*at))
		storeWord(&words[0], binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(data, at))[:]))
		storeWord(&words[1], binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(data, n-8-at))[:]))
	}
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
	for _, offset := range t.pointers {
		if word := (*unsafe.Pointer)(unsafe.Add(r.p, offset)); textLength(*word) > MaxText { // the next text may be as long
			atomic.StorePointer(word, nil)
		}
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
		t.SetKey(to, To(&Var[string]{V: fromType.Text(from).string()}))
	}
}

// copy is store without the cost of atomics.
func (l Layout) copy(to, from unsafe.Pointer) {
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
