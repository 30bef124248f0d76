package heapsize

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type tenant struct {
	name   string
	limits map[int]string
	state  any
	log    []string
	photo  *[]byte
	mu     sync.Mutex
}

type principal struct {
	Friends []*principal
	tenant  *tenant
}

// busyTenant returns one that another goroutine changes, under its lock, until the test ends.
func busyTenant(t *testing.T) *tenant {
	busy := &tenant{limits: map[int]string{}}
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			busy.mu.Lock()
			busy.name, busy.limits[i%100], busy.log = text(i%50), text(9), make([]string, i%500)
			busy.state = []any{i, text(9), busy}[i%3]
			busy.mu.Unlock()
		}
	})
	t.Cleanup(writer.Wait)
	return busy
}

type spinLock struct{ held atomic.Bool }

func (l *spinLock) Lock()   { l.held.Store(true) }
func (l *spinLock) Unlock() { l.held.Store(false) }

func TestWhatLeadsToALockIsRefused(t *testing.T) {
	type renamed sync.Once
	type box[T any] struct{ item T }
	type envelope struct{ payload any }
	var behindValue atomic.Value
	behindValue.Store(&tenant{})
	for want, v := range map[string]any{
		"principal.tenant.mu is a sync.Mutex": &principal{},
		"tenant.mu is a sync.Mutex":           map[string][][1]*tenant{},
		"box.item is a sync.RWMutex":          &box[sync.RWMutex]{},
		"box.item is a sync.Once":             box[*sync.Once]{},
		"box.item is a sync.Map":              box[*sync.Map]{},
		"box.item is a sync.WaitGroup":        box[*sync.WaitGroup]{},
		"box.item is a sync.Locker":           box[sync.Locker]{},
		"box.item is a heapsize.spinLock":     box[*spinLock]{},
		"box.item is a chan int":              box[map[chan int]bool]{},
		"box.item.m is a sync.Mutex":          box[*renamed]{},
		"box.item.mu is a sync.Mutex":         &box[atomic.Pointer[tenant]]{},
		"[]chan bool is or holds a chan bool": []chan bool{},
		"struct.done is a <-chan struct {}":   struct{ done <-chan struct{} }{},
		"envelope.payload holds a *heapsize.tenant, and tenant.mu is a sync.Mutex": []envelope{{1}, {&tenant{}}},
		"box.item holds a *heapsize.tenant, and tenant.mu is a sync.Mutex":         box[any]{&tenant{}},
	} {
		_, err := tryWeighing(v)
		require.NotNil(t, err, want)
		assert.Equal(t, want, err.Error())
	}
	_, err := tryWeighing(&behindValue)
	assert.NotNil(t, err)
}

func TestPlainTypesAreAccepted(t *testing.T) {
	type handles struct {
		_    [0]sync.Mutex
		ctx  context.Context
		db   *sql.DB
		file *os.File
		Hits atomic.Int64
		Err  error
	}
	link, err := url.Parse("https://user:secret@example.com/a?b=c")
	require.NoError(t, err)
	for _, v := range []any{link, regexp.MustCompile(`^a+[b-d]$`), time.Now(), &handles{ctx: t.Context(), db: new(sql.DB), file: os.Stdin}} {
		assert.Positive(t, weighing(v), "%T", v)
	}
}

func TestATaggedFieldIsLeftOut(t *testing.T) {
	type session struct {
		token  string
		tenant *tenant `defter:"-"`
		note   string  `db:"note" defter:"-"`
	}
	assert.EqualValues(t, 64, weighing(session{text(64), busyTenant(t), text(1000)}))
}

func TestAtomicsAreFollowed(t *testing.T) {
	type holder struct {
		pointer atomic.Pointer[[]byte]
		value   atomic.Value
	}
	fill := func(h *holder) *holder {
		h.pointer.Store(new(make([]byte, 4096)))
		h.value.Store(text(2048))
		return h
	}
	want := Of[holder]() + Of[[]byte]() + 4096 + Of[string]() + 2048
	assert.Equal(t, Of[holder](), weighing(new(holder)))

	h := fill(new(holder))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for range 1000 {
			fill(h)
		}
	})
	for range 1000 {
		require.Equal(t, want, weighing(h))
	}
}

func TestWhatIsInUseIsOnlySkimmed(t *testing.T) {
	busy := busyTenant(t)
	for range 20_000 {
		require.GreaterOrEqual(t, Unboxed([]any{&principal{tenant: busy}}), Of[tenant]())
		require.GreaterOrEqual(t, Error(errors.Join((*busyError)(busy))), Of[tenant]())
	}
}

type busyError tenant

func (*busyError) Error() string { return "busy" }

func TestSkimmingCountsWhatIsSafeToRead(t *testing.T) {
	idle := &tenant{name: text(1024), limits: map[int]string{1: ""}, log: make([]string, 0, 4), photo: new(make([]byte, 8192))}
	own := Of[tenant]() + 1024 + Of[[4]string]() + Of[[]byte]()
	assert.Equal(t, own+8192+Unboxed(idle.limits), Unboxed(idle))
	assert.Equal(t, Unboxed(idle)+Of[*tenant](), Unboxed([]*tenant{idle}))
	assert.Equal(t, own, Error((*busyError)(idle)))
}
