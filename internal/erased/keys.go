package erased

import (
	"hash/maphash"
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"
)

// A Key is a variable with its hash.
type Key struct {
	Ptr
	Hash uint64
}

// Lend is Ptr.Lend.
func (k Key) Lend() Key { return Key{k.Ptr.Lend(), k.Hash} }

// A kind says how keys are hashed and compared.
type kind uint8

const (
	otherKind  kind = iota // by package maphash and ==
	wordKind               // integers and pointers: equal if their bits are
	stringKind             // see text.go
)

// Keys is the Type of a key, with a hash function that is seeded at random.
type Keys struct {
	Hasher
	*Type
	seed    maphash.Seed
	strings []uintptr // the offsets of those that lie in a key

	hash  func(seed maphash.Seed, key unsafe.Pointer) uint64
	equal func(a, b unsafe.Pointer) bool
	// equalShared copies a row's key, and compares it only if the copy proves whole.
	equalShared func(key, shared unsafe.Pointer, sequence *atomic.Uint32, seen uint32) bool
}

// KeysOf returns the Keys of a Var[K].
func KeysOf[K comparable]() *Keys {
	t := TypeOf[K]()
	k := &Keys{
		Type:  t,
		hash:  func(seed maphash.Seed, key unsafe.Pointer) uint64 { return maphash.Comparable(seed, *(*K)(key)) },
		equal: func(a, b unsafe.Pointer) bool { return *(*K)(a) == *(*K)(b) },
		equalShared: func(key, shared unsafe.Pointer, sequence *atomic.Uint32, seen uint32) bool {
			var held Var[K]
			t.load(Ptr{unsafe.Pointer(&held)}, shared)
			return sequence.Load() == seen && held.V == *(*K)(key)
		},
	}
	k.init()
	return k
}

func (k *Keys) init() {
	kind, t := otherKind, k.Reflect()
	var wordMask uintptr
	switch value := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		kind = stringKind
	case t.Size() <= wordSize && (value.CanInt() || value.CanUint() || t.Kind() == reflect.Pointer):
		kind = wordKind
		for i := range t.Size() {
			(*[wordSize]byte)(unsafe.Pointer(&wordMask))[i] = 0xff
		}
	}
	k.Hasher, k.seed = newHasher(kind, wordMask), maphash.MakeSeed()
	eachField(t, 0, func(kind reflect.Kind, offset uintptr) {
		if kind == reflect.String {
			k.strings = append(k.strings, offset)
		}
	})
}

// Hash panics, as a map would, for an interface that holds what cannot be compared.
func (k *Keys) Hash(p Ptr) uint64 {
	if k.kind == wordKind {
		return k.HashWord(p)
	}
	if k.kind == otherKind || Len(p) > MaxText {
		return k.hash(k.seed, hide(p.p)) & k.HashMask
	}
	n := Len(p)
	if n <= PairBytes/2 {
		return k.Finish(k.Mix(k.Seed(), ShortPair(p)), n)
	}
	if n <= PairBytes {
		return k.Finish(k.Mix(k.Seed(), PairAt(p, 0)), n)
	}
	if n <= 2*PairBytes {
		return k.Finish(k.Mix(k.Mix(k.Seed(), PairAt(p, 0)), PairAt(p, 1)), n)
	}
	hash := k.Seed()
	for i := 0; PairBytes*i < n; i++ {
		hash = k.Mix(hash, PairAt(p, i))
	}
	return k.Finish(hash, n)
}

// Key returns the variable with its hash.
func (k *Keys) Key(p Ptr) Key { return Key{p, k.Hash(p)} }

// Equal is ==.
func (k *Keys) Equal(a, b Key) bool { return a.Hash == b.Hash && k.equal(hide(a.p), hide(b.p)) }

// Valid reports whether the key equals itself, as NaN does not.
func (k *Keys) Valid(p Ptr) bool { return k.kind != otherKind || k.equalsItself(p) }

func (k *Keys) equalsItself(p Ptr) bool { return k.equal(hide(p.p), hide(p.p)) }

// Keep returns a key from ToLookup or a Scratch with copies of its strings, so that it may be kept.
func Keep[K comparable](k *Keys, p Ptr) K {
	key := *(*K)(hide(p.p))
	k.cloneStrings(unsafe.Pointer(&key))
	return key
}

// KeepNew is Keep into a variable on the heap.
func (k *Keys) KeepNew(key Key) Key {
	key.Ptr = k.Clone(key.Ptr)
	k.cloneStrings(key.p)
	return key
}

func (k *Keys) cloneStrings(key unsafe.Pointer) {
	for _, offset := range k.strings {
		s := (*string)(unsafe.Add(key, offset))
		*s = strings.Clone(*s)
	}
}
