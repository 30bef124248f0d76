package list

// A Queue is first in, first out. Its first element needs no allocation, and the rest lie in chunks, so
// that adding to a long one never copies it. The zero Queue is empty.
type Queue[T any] struct {
	first    T
	hasFirst bool
	chunks   [][]T
}

const chunkLen = 1024

// Empty reports whether there is nothing to pop.
func (q *Queue[T]) Empty() bool { return !q.hasFirst && len(q.chunks) == 0 }

// Push adds x as the newest.
func (q *Queue[T]) Push(x T) {
	if q.Empty() {
		q.first, q.hasFirst = x, true
		return
	}
	if len(q.chunks) == 0 || len(q.chunks[len(q.chunks)-1]) == chunkLen {
		q.chunks = append(q.chunks, nil)
	}
	last := len(q.chunks) - 1
	q.chunks[last] = append(q.chunks[last], x)
}

// Pop removes and returns the oldest. The queue must not be empty.
func (q *Queue[T]) Pop() (x T) {
	if q.hasFirst {
		q.hasFirst = false
		return q.first
	}
	x, q.chunks[0] = q.chunks[0][0], q.chunks[0][1:]
	if len(q.chunks[0]) == 0 {
		q.chunks[0], q.chunks = nil, q.chunks[1:]
	}
	return x
}
