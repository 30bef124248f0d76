package counter

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCountsEveryEventOnSeveralLines(t *testing.T) {
	s := New(1 << 20)
	var counted, all sync.WaitGroup
	counted.Add(50)
	for range 50 {
		all.Go(func() {
			for range 100 {
				s.Add(3)
			}
			counted.Done()
			counted.Wait() // keeps its stack from being reused
		})
	}
	all.Wait()
	assert.EqualValues(t, 5000, s.Sum(3))
	assert.Zero(t, s.Sum(2))

	used := 0
	for i := range s.lines {
		used += int(min(1, s.lines[i][3].Load()))
	}
	assert.Greater(t, used, 8)
}

func BenchmarkAdd(b *testing.B) {
	s := New(1 << 20)
	b.Run("stack address", func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				s.Add(0)
			}
		})
	})
	b.Run("pooled token", func(b *testing.B) {
		var issued atomic.Int64
		tokens := sync.Pool{New: func() any { return new(int(issued.Add(1)) % len(s.lines)) }}
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				line := tokens.Get().(*int)
				s.lines[*line][0].Add(1)
				tokens.Put(line)
			}
		})
	})
}
