// Package list has two sequences that are cheap to add to under a lock: a linked list whose elements
// hold their own links, and a queue.
package list

// Links are embedded in a T so that it can be on one list at a time.
type Links[T any] struct{ older, newer *T }

func (l *Links[T]) links() *Links[T] { return l }

// A List is a queue from which any element can be taken. The zero List is empty.
type List[T any, P interface {
	*T
	links() *Links[T]
}] struct {
	oldest, newest *T
	len            int
}

// Len returns the number of elements.
func (l *List[T, P]) Len() int { return l.len }

// Oldest returns the element that has been on the list longest, or nil.
func (l *List[T, P]) Oldest() *T { return l.oldest }

// All yields the elements, oldest first. The list must not change meanwhile.
func (l *List[T, P]) All(yield func(*T) bool) {
	for x := l.oldest; x != nil; x = P(x).links().newer {
		if !yield(x) {
			return
		}
	}
}

// Push adds x as the newest.
func (l *List[T, P]) Push(x *T) {
	P(x).links().older = l.newest
	if l.newest == nil {
		l.oldest = x
	} else {
		P(l.newest).links().newer = x
	}
	l.newest = x
	l.len++
}

// Remove takes out x, which must be on the list.
func (l *List[T, P]) Remove(x *T) {
	n := P(x).links()
	if n.older == nil {
		l.oldest = n.newer
	} else {
		P(n.older).links().newer = n.newer
	}
	if n.newer == nil {
		l.newest = n.older
	} else {
		P(n.newer).links().older = n.older
	}
	*n = Links[T]{}
	l.len--
}
