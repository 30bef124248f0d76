package table

import (
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type testTable struct{ Table[int, int] }

func newTable(hashMask uint64) *testTable {
	seed := maphash.MakeSeed()
	t := new(testTable)
	t.Config = &Config[int, int]{
		Hash:   func(key int) uint64 { return maphash.Comparable(seed, key) & hashMask },
		Due:    func(item *Item[int, int]) int64 { return item.Deadline },
		Ghosts: true,
	}
	return t
}

const goodHash = ^uint64(0)

func (t *testTable) add(key int, state uint32, due int64) {
	t.Insert(t.Config.Hash(key), &Item[int, int]{Key: key, Deadline: due}, Word(0).With(state, 0), due)
}

func (t *testTable) has(key int) bool {
	item, _ := t.Find(t.Config.Hash(key), key)
	return item != nil
}

func (t *testTable) drop(key int) {
	hash := t.Config.Hash(key)
	_, slot := t.Find(hash, key)
	t.Remove(hash, slot)
}

func TestAgreesWithAMapAndKeepsItsWordOnBytes(t *testing.T) {
	for name, c := range map[string]struct {
		hashMask uint64
		keys     int
	}{"good hash": {goodHash, 20_000}, "no hash": {0, 1500}, "one top bit": {1<<63 | 1<<40 - 1, 5000}} {
		t.Run(name, func(t *testing.T) {
			tab, want := newTable(c.hashMask), map[int]bool{}
			random := rand.New(rand.NewPCG(1, 2))
			for _, adding := range []float64{0.95, 0.05, 0.8, 0} {
				for _, key := range random.Perm(c.keys) {
					before := tab.Bytes()
					switch add := random.Float64() < adding; {
					case add && !want[key]:
						before += tab.Growth(tab.Config.Hash(key))
						tab.add(key, uint32(key%2), int64(key))
						want[key] = true
					case !add && want[key]:
						tab.drop(key)
						delete(want, key)
					}
					if tab.Bytes() > before || tab.has(key) != want[key] {
						require.Failf(t, "wrong step", "key %d: %d bytes, promised %d", key, tab.Bytes(), before)
					}
				}
				require.NoError(t, tab.Check())
				require.Equal(t, len(want), tab.Len())
				require.LessOrEqual(t, tab.Bytes(), int64(tab.Len()*MaxItemBytes))
			}
		})
	}
}

func TestBytesPerItemStayLevel(t *testing.T) {
	tab := newTable(goodHash)
	for key := range 200_000 {
		if tab.add(key, 1, Never); key > 1000 {
			if perItem := tab.Bytes() / int64(tab.Len()); perItem < 24 || perItem > 33 {
				require.Failf(t, "not level", "%d bytes for each of %d items", perItem, tab.Len())
			}
		}
	}
}

func TestReadersFindAStayingKeyThroughEveryResize(t *testing.T) {
	const staying = 100
	tab := newTable(goodHash)
	for key := range staying {
		tab.add(key, 1, Never)
	}
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for key := 0; !done.Load() && assert.True(t, tab.has(key%staying)); key++ {
			continue
		}
	})
	for range 5 {
		for key := staying; key < 6000; key++ {
			tab.add(key, 1, Never)
		}
		for key := staying; key < 6000; key++ {
			tab.drop(key)
		}
	}
	done.Store(true)
	reader.Wait()
}

func TestCollectMeetsAStayingKeyOnceAcrossAMerge(t *testing.T) {
	tab := newTable(goodHash)
	for key := range 8000 {
		tab.add(key, 1, Never)
	}
	items, next := tab.Collect(0, nil)
	for key := 100; key < 8000; key++ {
		tab.drop(key)
	}
	for next != 0 {
		items, next = tab.Collect(next, items)
	}
	met := map[int]int{}
	for _, item := range items {
		met[item.Key]++
	}
	for key := range 100 {
		require.Equal(t, 1, met[key], "key %d", key)
	}
}

func TestOverdueLooksOnlyWhereSomethingIsDue(t *testing.T) {
	tab := newTable(goodHash)
	for key := range 50_000 {
		tab.add(key, 1, 100+int64(key))
	}
	looked := 0
	tab.Config.Due = func(item *Item[int, int]) int64 { looked++; return item.Deadline }
	var due []*Item[int, int]
	for hash, more := uint64(0), true; more; more = hash != 0 {
		due, hash = tab.Overdue(hash, 109, 1000, due)
	}
	assert.Len(t, due, 10)
	assert.LessOrEqual(t, looked, 10*groupBuckets*slots)
	assert.EqualValues(t, 110, tab.Earliest())
}

func TestSamplesGoRoundAllTheCandidates(t *testing.T) {
	for name, every := range map[string]int{"all": 1, "few": 500} {
		t.Run(name, func(t *testing.T) {
			const keys = 10_000
			tab := newTable(goodHash)
			for key := range keys {
				state := uint32(0)
				if key%every == 0 {
					state = 1
				}
				tab.add(key, state, Never)
			}
			spare, _ := tab.Find(tab.Config.Hash(0), 0)
			seen := map[int]bool{}
			for range 2 * keys / sampleSize {
				var s Sample[int, int]
				tab.Sample(&s, spare)
				require.NotEmpty(t, s.Words())
				for i := range s.Words() {
					seen[s.Slot(i).Item().Key] = true
				}
			}
			assert.Len(t, seen, keys/every-1)
			assert.NotContains(t, seen, 0)
			require.NoError(t, tab.Check())
		})
	}
}
