package list

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type element struct{ Links[element] }

func TestAListAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var l List[element, *element]
	var want []*element
	for range 1000 {
		if len(want) == 0 || random.IntN(2) == 0 {
			want = append(want, new(element))
			l.Push(want[len(want)-1])
		} else {
			i := random.IntN(len(want))
			l.Remove(want[i])
			want = slices.Delete(want, i, i+1)
		}
		got := []*element{}
		for x := l.Oldest(); x != nil; x = x.newer {
			got = append(got, x)
		}
		require.True(t, slices.Equal(want, got) && l.Len() == len(want))
	}
}

func TestAQueueKeepsItsOrderAcrossChunks(t *testing.T) {
	var q Queue[int]
	pushed, popped := 0, 0
	for _, burst := range []struct{ push, pop int }{{1, 1}, {3 * chunkLen, 5}, {chunkLen, 4*chunkLen - 5}, {2, 2}} {
		for range burst.push {
			q.Push(pushed)
			pushed++
		}
		for range burst.pop {
			require.Equal(t, popped, q.Pop())
			popped++
		}
		require.Equal(t, pushed == popped, q.Empty())
	}
}
