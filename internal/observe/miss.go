package observe

import "github.com/defter/defter/internal/erased"

// Miss is List.Miss for a key that was only looked up. Observers get a copy of its strings, so those may stay on
// the stack.
func Miss[K comparable](l *List, keys *erased.Keys, key K) {
	if l.WantsMisses() {
		l.Miss(erased.To(&erased.Var[K]{V: erased.Keep[K](keys, erased.ToLookup(&erased.Var[K]{V: key}))}))
	}
}
