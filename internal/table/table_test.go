package table

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
)

type testTable struct{ Table }

func newTable(hashMask uint64) *testTable {
	keys, t := erased.KeysOf[int](), new(testTable)
	keys.HashMask = hashMask
	t.Init((&Config{Keys: keys, Values: erased.TypeOf[int](), Due: Slot.Deadline, Ghosts: true}).Init())
	return t
}

const goodHash = ^uint64(0)

func variable[T any](v T) erased.Ptr { return erased.To(&erased.Var[T]{V: v}) }

func keyIn[K comparable](slot Slot) K {
	var key erased.Var[K]
	slot.CopyKey(erased.To(&key))
	return key.V
}

func (t *testTable) key(key int) erased.Key { return t.config.Keys.Key(variable(key)) }

func (t *testTable) add(key int, state uint32, due int64) Slot {
	slot := t.Insert(t.key(key), variable(-key), due, Word(0).With(state, 0))
	slot.Hasten(due)
	return slot
}

func (t *testTable) find(key int) Slot { return t.Find(t.key(key)) }

func (t *testTable) has(key int) bool {
	var value erased.Var[int]
	for {
		if deadline, cell := t.Get(t.key(key), erased.To(&value)); deadline != Busy {
			return cell != nil && value.V == -key
		}
	}
}

func (t *testTable) drop(key int) { t.Delete(t.key(key)) }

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
						column := Column(key % 1000 / 999 * key % columnCount)
						before += tab.Growth(tab.key(key).Hash, true, column.Set()).Bytes
						tab.SetAttr(tab.add(key, uint32(key%2), int64(key)), column, int64(key))
						want[key] = true
					case !add && want[key]:
						require.EqualValues(t, key, tab.find(key).Attr(Column(key%1000/999*key%columnCount)))
						tab.drop(key)
						delete(want, key)
					}
					if tab.Bytes() > before || tab.has(key) != want[key] {
						require.Failf(t, "wrong step", "key %d: %d bytes, promised %d", key, tab.Bytes(), before)
					}
				}
				require.NoError(t, tab.Check())
				require.Equal(t, len(want), tab.Len())
				require.LessOrEqual(t, tab.Bytes(), int64(tab.Len())*tab.MaxEntryBytes())
			}
		})
	}
}

func TestBytesPerItemStayLevel(t *testing.T) {
	tab := newTable(goodHash)
	record := tab.config.rows.Size()
	for key := range 200_000 {
		tab.add(key, 1, Never)
		if key > 1000 {
			if perItem := tab.Bytes() / int64(tab.Len()); perItem < record+16 || perItem > record+30 {
				require.Failf(t, "not level", "%d bytes for each of %d entries", perItem, tab.Len())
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

func TestScanMeetsAStayingKeyOnceAcrossAMerge(t *testing.T) {
	tab := newTable(goodHash)
	for key := range 8000 {
		tab.add(key, 1, Never)
	}
	met := map[int]int{}
	meet := func(slot Slot) { met[keyIn[int](slot)]++ }
	next := tab.Scan(0, meet)
	for key := 100; key < 8000; key++ {
		tab.drop(key)
	}
	for next != 0 {
		next = tab.Scan(next, meet)
	}
	for key := range 100 {
		require.Equal(t, 1, met[key], "key %d", key)
	}
}

func TestSweepLooksOnlyWhereSomethingIsDue(t *testing.T) {
	tab := newTable(goodHash)
	for key := range 50_000 {
		tab.add(key, 1, 100+int64(key))
	}
	looked := 0
	tab.config.Due = func(slot Slot) int64 { looked++; return slot.Deadline() }
	for hash, more := uint64(0), true; more; more = hash != 0 {
		hash = tab.Sweep(hash, 109, 1000, tab.Remove)
	}
	assert.Equal(t, 50_000-10, tab.Len())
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
			scope := Scope{Spare: tab.find(0)}
			seen := map[int]bool{}
			for range 2 * keys / sampleSize {
				var s Sample
				tab.Sample(&s, scope)
				require.NotEmpty(t, s.Words())
				for i := range s.Words() {
					seen[keyIn[int](s.Slot(i))] = true
				}
			}
			assert.Len(t, seen, keys/every-1)
			assert.NotContains(t, seen, 0)
			require.NoError(t, tab.Check())
		})
	}
}

func TestAQueueKeepsItsOrderThroughEveryResize(t *testing.T) {
	tab := newTable(goodHash)
	tab.config.Columns = Order.Set()
	tab.Clear()
	q := tab.NewQueue()

	var want []int
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{9000, 10, 4000, 0} {
		for len(want) != size {
			if key := random.Int(); len(want) < size {
				q.Push(tab.add(key, 1, Never))
				want = append(want, key)
				continue
			}
			i := random.IntN(len(want))
			key := want[i]
			want = slices.Delete(want, i, i+1)
			if random.IntN(4) == 0 {
				q.Renew(tab.find(key))
				want = append(want, key)
			} else {
				q.Remove(tab.find(key))
				tab.drop(key)
			}
		}
		got := []int{}
		for slot := range q.All {
			got = append(got, keyIn[int](slot))
		}
		require.Equal(t, want, got)
	}
}

func TestAReaderWhoMeetsAWriteIsToldToAskAgain(t *testing.T) {
	tab := newTable(goodHash)
	tab.add(1, 1, Never).bucket.sequence.Add(1) // a writer that is descheduled in Overwrite
	deadline, cell := tab.Get(tab.key(1), variable(0))
	assert.EqualValues(t, Busy, deadline)
	assert.Nil(t, cell)
}

func TestABucketIsOneCacheLine(t *testing.T) {
	assert.EqualValues(t, 64, unsafe.Sizeof(bucket{}))
	tab := newTable(goodHash)
	for places := minPlaces; places <= maxPlaces; places += 7 {
		seg := tab.newSegment(0, 0, places, tab.config.rows, 0)
		require.Zero(t, uintptr(unsafe.Pointer(&seg.buckets[0]))%64, "%d places", places)
		require.LessOrEqual(t, len(seg.buckets)*slots, 1<<positionBits)
	}
}

func TestKeysMayArriveInTheOrderOfTheirHashes(t *testing.T) {
	tab := newTable(goodHash)
	keys := make([]int, 2_000_000)
	for i := range keys {
		keys[i] = i
	}
	keys = slices.DeleteFunc(keys, func(key int) bool { return tab.key(key).Hash>>58 != 0 })
	slices.SortFunc(keys, func(a, b int) int { return cmp.Compare(tab.key(a).Hash, tab.key(b).Hash) })
	for _, key := range keys {
		promised := tab.Bytes() + tab.Growth(tab.key(key).Hash, true, 0).Bytes
		tab.add(key, 1, Never)
		if tab.Bytes() > promised {
			require.Failf(t, "wrong step", "%d bytes, promised %d", tab.Bytes(), promised)
		}
	}
	require.NoError(t, tab.Check())
	assert.Less(t, tab.bytes/int64(len(keys)), int64(56))
}
