package heapsize

import (
	"reflect"
	"sync"
	"time"
	"unsafe"
)

const wordSize = unsafe.Sizeof(uintptr(0))

// A walker finds all the heap that one value points to. It keeps its own stack, so that the depth of
// a value is no limit.
type walker struct {
	todo    []task
	seen    map[object]uintptr // the address from which the object has been read to its end
	spans   []span
	extra   int64          // heap whose address is not known
	refusal *NotPlainError // what has ended a strict walk
}

// An object is known by its end, which all the slices of an array share.
type object struct {
	end   uintptr
	shape *shape
}

// A task is count values, side by side, whose refs are still to be read. With a count of 0, p is a map.
type task struct {
	shape *shape
	p     unsafe.Pointer
	count int
	reach reach
}

// A reach says how far a walk may go.
type reach uint8

const (
	strict  reach = iota // reads everything, and ends at what is not plain
	lenient              // reads everything, but skims all from a struct that is not plain
	shallow              // reads only what no one can be changing, and skims an error that is not plain
	skimAll              // skims, and follows pointers
	skimOne              // skims, and follows nothing
)

func (r reach) deep() bool { return r <= lenient }

var walkers = sync.Pool{New: func() any { return &walker{seen: map[object]uintptr{}} }}

// maxPooled is the most objects that a walker may have met and still be used again. A larger one
// would keep its memory, and be slow to clear.
const maxPooled = 512

// walk returns the heap that the value at p points to.
func walk(s *shape, p unsafe.Pointer, r reach) (int64, *NotPlainError) {
	w := walkers.Get().(*walker)
	w.read(s, p, r)
	for len(w.todo) > 0 && w.refusal == nil {
		last := len(w.todo) - 1
		t := w.todo[last]
		w.todo[last] = task{}
		w.todo = w.todo[:last]
		w.do(t)
	}
	if w.refusal != nil {
		return 0, w.refusal
	}
	bytes := w.extra + total(w.spans)
	if max(len(w.spans), len(w.seen)) <= maxPooled {
		clear(w.seen)
		w.spans, w.extra = w.spans[:0], 0
		walkers.Put(w)
	}
	return bytes, nil
}

func (w *walker) do(t task) {
	if t.count == 0 {
		w.readMap(t.shape.typ, t.p, t.reach)
	}
	if t.reach == shallow && t.shape.mayBeGuarded() {
		t.reach = skimOne
	}
	for i := range uintptr(t.count) {
		w.read(t.shape, unsafe.Add(t.p, i*t.shape.size), t.reach)
	}
}

// read goes through the refs of the value at base. It does not keep base, which may be on a stack.
func (w *walker) read(s *shape, base unsafe.Pointer, r reach) {
	if r == lenient && s.mayBeGuarded() {
		r = skimAll
	}
	if r >= skimAll {
		w.skim(s, base, r)
		return
	}
	for i := range s.refs {
		ref := &s.refs[i]
		p := unsafe.Add(base, ref.offset)
		switch ref.kind {
		case stringRef:
			w.spans = addString(w.spans, p)
		case sliceRef:
			elem := ref.to()
			first, count := sliceAt(p)
			w.add(task{elem, first, count, r}, r.deep() || elem.isError || elem.typ.Kind() == reflect.String)
		case pointerRef:
			w.add(task{ref.to(), *(*unsafe.Pointer)(p), 1, r}, r.deep() || ref.to().isError)
		case atomicPointerRef:
			w.add(task{ref.to(), loadPointer(p), 1, r}, r.deep() || ref.to().isError)
		case atomicValueRef:
			held := loadValue(p)
			w.readInterface(ref, reflect.TypeOf(held), unsafe.Pointer(&held), r)
		case arrayRef:
			elem := ref.to()
			for j := range uintptr(ref.count) {
				w.read(elem, unsafe.Add(p, j*elem.size), r)
			}
		case mapRef:
			if r.deep() {
				w.addMap(ref.to(), *(*unsafe.Pointer)(p), r)
			}
		case anyRef:
			w.readInterface(ref, reflect.TypeOf(*(*any)(p)), p, r)
		case interfaceRef: // all interfaces with methods are laid out alike
			w.readInterface(ref, reflect.TypeOf(*(*error)(p)), p, r)
		case errorRef:
			w.readInterface(ref, reflect.TypeOf(*(*error)(p)), p, shallow)
		case timeRef, zoneRef:
			w.addZone(ref, p)
		}
	}
}

// add charges for the values of t. If follow is set, it has those read that have not been.
func (w *walker) add(t task, follow bool) {
	size := uintptr(t.count) * t.shape.size
	if size == 0 || !onHeap(t.p) {
		return
	}
	w.spans = addSpan(w.spans, t.p, size, t.shape.pointers)
	if !follow || len(t.shape.refs) == 0 {
		return
	}
	start := uintptr(t.p)
	key := object{start + size, t.shape}
	if readFrom, seen := w.seen[key]; seen {
		if readFrom <= start {
			return
		}
		t.count = int((readFrom - start) / t.shape.size)
	}
	w.seen[key] = start
	w.todo = append(w.todo, t)
}

// readInterface reads the interface at p, which holds a value of type t.
func (w *walker) readInterface(ref *ref, t reflect.Type, p unsafe.Pointer, r reach) {
	if t == nil {
		return
	}
	switch s := shapeOf(t); {
	case r == strict && s.notPlain() != nil:
		w.refusal = new(*s.notPlain())
		w.refusal.holder = ref.path
	case s.direct:
		w.read(s, unsafe.Pointer(dataWord(p)), r)
	case !isShared(t):
		w.add(task{s, *dataWord(p), 1, r}, true) // a box never changes
	}
}

func (w *walker) addMap(s *shape, m unsafe.Pointer, r reach) {
	if m != nil && w.meet(object{end: uintptr(m)}) {
		w.todo = append(w.todo, task{shape: s, p: m, reach: r})
	}
}

func (w *walker) readMap(t reflect.Type, p unsafe.Pointer, r reach) {
	m := reflect.NewAt(t, unsafe.Pointer(&p)).Elem()
	keyShape, elemShape := shapeOf(t.Key()), shapeOf(t.Elem())
	w.extra += mapBytes(m.Len(), keyShape, elemShape)
	if m.Len() == 0 || len(keyShape.refs)+len(elemShape.refs) == 0 {
		return
	}
	key, elem := reflect.New(t.Key()), reflect.New(t.Elem())
	for entry := m.MapRange(); entry.Next(); {
		key.Elem().SetIterKey(entry)
		elem.Elem().SetIterValue(entry)
		w.read(keyShape, key.UnsafePointer(), r)
		w.read(elemShape, elem.UnsafePointer(), r)
	}
}

func (w *walker) addZone(ref *ref, p unsafe.Pointer) {
	zone, instant := zoneAt(ref, p)
	target := unsafe.Pointer(zone)
	if mayBeOwn(zone) && w.meet(object{end: uintptr(target)}) && paysFor(zone, instant) {
		w.add(task{ref.to(), target, 1, strict}, true)
		w.extra += weakHandle
	}
}

// meet reports whether this is the first meeting with o.
func (w *walker) meet(o object) bool {
	_, seen := w.seen[o]
	w.seen[o] = 0
	return !seen
}

func addString(spans []span, p unsafe.Pointer) []span {
	s := *(*string)(p)
	return addSpan(spans, unsafe.Pointer(unsafe.StringData(s)), uintptr(len(s)), false)
}

// sliceAt returns the array of the slice at p, up to its capacity: the elements past its length stay
// alive too, with all that they point to.
func sliceAt(p unsafe.Pointer) (first unsafe.Pointer, count int) {
	s := *(*[]struct{})(p)
	return unsafe.Pointer(unsafe.SliceData(s)), cap(s)
}

func zoneAt(ref *ref, p unsafe.Pointer) (zone *time.Location, instant int64) {
	if ref.kind == zoneRef {
		return *(**time.Location)(p), 0
	}
	t := *(*time.Time)(p)
	return t.Location(), t.UnixNano()
}

// dataWord returns the second word of the interface at p: its value, or a pointer to its box.
func dataWord(p unsafe.Pointer) *unsafe.Pointer { return (*unsafe.Pointer)(unsafe.Add(p, wordSize)) }
