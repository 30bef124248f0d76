package defter

// links are embedded in a T so that it can be on a list without an allocation.
type links[T any] struct{ older, newer *T }

func (l *links[T]) neighbours() *links[T] { return l }

// A list is a queue from which any element can be taken. The zero list is empty.
type list[T any, P interface {
	*T
	neighbours() *links[T]
}] struct{ oldest, newest *T }

func (l *list[T, P]) push(x *T) {
	P(x).neighbours().older = l.newest
	if l.newest == nil {
		l.oldest = x
	} else {
		P(l.newest).neighbours().newer = x
	}
	l.newest = x
}

func (l *list[T, P]) remove(x *T) {
	n := P(x).neighbours()
	if n.older == nil {
		l.oldest = n.newer
	} else {
		P(n.older).neighbours().newer = n.newer
	}
	if n.newer == nil {
		l.newest = n.older
	} else {
		P(n.newer).neighbours().older = n.older
	}
	*n = links[T]{}
}
