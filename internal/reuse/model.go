// Package reuse learns how soon each kind of cache entry is wanted again.
package reuse

import (
	"math"
	"sync"
	"sync/atomic"
)

// A Model is what the stripes of one cache have learned.
type Model struct {
	ranks [classes][ages]atomic.Uint32

	mu       sync.Mutex
	reuses   [classes][ages]float32
	exposure [classes][ages]float32
}

// NewModel returns a model that has seen nothing.
func NewModel(_ int) *Model {
	m := new(Model)
	for class := range classes {
		m.rank(class)
	}
	return m
}

var prior = func() (p [classes][ages]float32) {
	for class := range p {
		for b := range ages {
			age := float64(bandStart(b)+bandStart(b+1)) / 2
			switch {
			case class > 0:
				p[class][b] = float32(4 * float64(2+(class-1)/gaps) / (age + turnover/10))
			case age < 4*turnover:
				p[class][b] = float32(0.05 / turnover * math.Pow(age/turnover, 0.3))
			default:
				p[class][b] = float32(0.2 / age)
			}
		}
	}
	return p
}()

func (m *Model) rank(class int) {
	type stay struct{ hits, time float32 }
	var stack [ages]stay
	n := 0
	for b := ages - 1; b >= 0; b-- {
		hazard := (m.reuses[class][b] + 2) / (m.exposure[class][b] + 2/prior[class][b])
		width := bandStart(b+1) - bandStart(b)
		time := width / (1 + hazard*width)
		s := stay{hazard * time, time}
		for ; n > 0 && stack[n-1].hits*s.time > s.hits*stack[n-1].time; n-- {
			left := 1 - s.hits
			s = stay{s.hits + left*stack[n-1].hits, s.time + left*stack[n-1].time}
		}
		stack[n] = s
		n++
		m.ranks[class][b].Store(math.Float32bits(s.hits / s.time))
	}
}
