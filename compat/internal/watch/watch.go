// Package watch lets a drop-in tell observers of its misses. The engine cannot do that for it: it
// would call them under the drop-in's lock, and takes an entry that the drop-in has expired for a hit.
package watch

import (
	"sync"
	"sync/atomic"

	"github.com/defter/defter"
)

// Observers is a set that is safe for concurrent use. The zero value is empty.
type Observers[K comparable] struct {
	used atomic.Bool // spares misses a look at set until there has been an observer
	set  sync.Map    // of *defter.Observer[K]
}

// Add adds an observer, until stop is called.
func (w *Observers[K]) Add(o defter.Observer[K]) (stop func()) {
	if o.Miss != nil {
		w.set.Store(&o, nil)
		w.used.Store(true)
	}
	return func() { w.set.Delete(&o) }
}

// Miss tells every observer. The caller holds no lock.
func (w *Observers[K]) Miss(key K) {
	if w.used.Load() {
		for o := range w.set.Range {
			o.(*defter.Observer[K]).Miss(key)
		}
	}
}
