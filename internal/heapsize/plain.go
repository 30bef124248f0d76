package heapsize

import (
	"cmp"
	"fmt"
	"reflect"
	"sync"
)

// A NotPlainError says that a lock, a channel or the like can be reached from a type. Other goroutines
// may then be changing a value of that type, and reading it could end the program.
type NotPlainError struct {
	Type   reflect.Type
	path   string       // from Type to the lock
	lock   reflect.Type // what lies there
	holder string       // the field whose interface holds a Type, if there is one
}

func (e *NotPlainError) Error() string {
	text := fmt.Sprintf("%s is a %v", e.path, e.lock)
	if e.path == "" {
		text = fmt.Sprintf("%v is or holds a %v", e.Type, e.lock)
	}
	if e.holder != "" {
		return fmt.Sprintf("%s holds a %v, and %s", e.holder, e.Type, text)
	}
	return text
}

// findLock returns the shortest path from root to a lock, or nil if root is plain. What an interface
// holds is not known yet, and is checked when it is met.
func findLock(root reflect.Type) *NotPlainError {
	type step struct {
		typ  reflect.Type
		path string
	}
	seen := map[reflect.Type]bool{}
	for queue := []step{{typ: root}}; len(queue) > 0; queue = queue[1:] {
		t, path := queue[0].typ, queue[0].path
		if seen[t] || t.Size() == 0 || isShared(t) { // a lock of no size is only a mark for go vet
			continue
		}
		seen[t] = true
		switch kind := t.Kind(); {
		case isLock(t):
			return &NotPlainError{Type: root, path: path, lock: t}
		case isAtomicPointer(t):
			queue = append(queue, step{atomicTarget(t), path})
		case kind == reflect.Map:
			queue = append(queue, step{t.Key(), path}, step{t.Elem(), path})
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array:
			queue = append(queue, step{t.Elem(), path})
		case kind == reflect.Struct:
			for field := range t.Fields() {
				if !isLeftOut(field) {
					queue = append(queue, step{field.Type, fieldPath(path, t, field)})
				}
			}
		}
	}
	return nil
}

var lockerType = reflect.TypeFor[sync.Locker]()

// isLock reports whether t is a means for goroutines to share data.
func isLock(t reflect.Type) bool {
	switch {
	case t.Kind() == reflect.Chan || t.PkgPath() == "sync" || t.PkgPath() == "internal/sync":
		return true
	case t.Kind() == reflect.Interface:
		return t.Implements(lockerType)
	default: // a spin lock, say
		return !hasPointers(t) && reflect.PointerTo(t).Implements(lockerType)
	}
}

func isLeftOut(field reflect.StructField) bool { return field.Tag.Get("defter") == "-" }

// fieldPath extends the path to a struct by one of its fields. A path starts with its first struct's name.
func fieldPath(path string, owner reflect.Type, field reflect.StructField) string {
	return cmp.Or(path, baseName(owner), "struct") + "." + field.Name
}
