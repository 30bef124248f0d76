package heapsize

import (
	"hash/maphash"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"
	"weak"
)

// sharedTypes lists, by package, the types that belong to the whole program and not to a value that
// points to them. They are neither charged nor read. No names means all of the package's.
var sharedTypes = map[string][]string{
	// Descriptions of types, and interned values.
	"google.golang.org/protobuf/internal/filedesc": nil,
	"google.golang.org/protobuf/internal/impl":     {"MessageInfo", "EnumInfo", "ExtensionInfo", "extensionFieldInfo", "lazyExtensionValue"},
	"internal/abi": nil,
	"reflect":      {"rtype"},
	"unique":       {"Handle"},

	// Handles to what other goroutines change.
	"context":      nil,
	"database/sql": {"DB", "Conn", "Tx", "Stmt"},
	"log":          {"Logger"},
	"log/slog":     {"Logger"},
	"net":          {"netFD"},
	"net/http":     {"Client", "Transport", "Server"},
	"os":           {"File"},
	"sync":         {"Pool"},
}

func isShared(t reflect.Type) bool {
	names, listed := sharedTypes[t.PkgPath()]
	return listed && (names == nil || slices.Contains(names, baseName(t)))
}

// baseName is the name of t without its type arguments.
func baseName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

// The program's image holds its literals and its package-level variables. The linker puts code first,
// or types in WebAssembly, and zeroed variables without pointers last, so one of each brackets nearly
// all of it. They must be this package's own: with plugins there are several images, with heap between
// them, and a type such as *byte lies in the first. What lies in the others counts as heap.
var (
	imageStart = min(reflect.ValueOf(roundUp).Pointer(), reflect.ValueOf(reflect.TypeFor[*span]()).Pointer())
	imageEnd   = uintptr(unsafe.Pointer(&imageMark))
	imageMark  [64]byte
)

// onHeap reports whether p is neither nil nor in the program's image.
func onHeap(p unsafe.Pointer) bool {
	return p != nil && (uintptr(p) < imageStart || uintptr(p) > imageEnd)
}

// A time zone may be one value's own, as when the time was parsed from text, or be shared by
// millions. Nothing in it says which, so recent zones are remembered, and the first value to bring
// one pays for it.
var (
	recentZones [128]zoneSet
	zoneSeed    = maphash.MakeSeed()
)

type zoneSet struct {
	mu    sync.Mutex // guards zones
	zones [8]recentZone
}

type recentZone struct {
	address uintptr
	zone    weak.Pointer[time.Location] // tells the zone from a later one at its address
	instant int64                       // of the time that brought it
	repeats int                         // how often that time has come again
}

const (
	// The same time in the same zone is probably the first value, stored again, which must pay again.
	// After this many repeats it is more probably a time that many values share.
	maxRepeats = 4

	weakHandle = 16 // what a weak pointer adds to the heap
)

// mayBeOwn reports whether a zone could belong to one value. The standard ones may lie in another image.
func mayBeOwn(zone *time.Location) bool {
	return zone != time.UTC && zone != time.Local && onHeap(unsafe.Pointer(zone))
}

// paysFor reports whether the value that holds this instant in this zone is charged for the zone.
func paysFor(zone *time.Location, instant int64) bool {
	address := uintptr(unsafe.Pointer(zone))
	set := &recentZones[maphash.Comparable(zoneSeed, address)%uint64(len(recentZones))]
	set.mu.Lock()
	defer set.mu.Unlock()
	for i := range set.zones {
		recent := &set.zones[i]
		if recent.address != address || recent.zone.Value() != zone {
			continue
		}
		if recent.instant != instant || recent.repeats == maxRepeats {
			return false
		}
		recent.repeats++
		return true
	}
	set.zones[rand.N(len(set.zones))] = recentZone{address: address, zone: weak.Make(zone), instant: instant}
	return true
}
