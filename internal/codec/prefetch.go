package codec

import "reflect"

// Prefetch reads the start of each string and slice in v, but follows them no further. Doing so for
// many values in a row lets the cache misses overlap, which encoding them would take one at a time.
//
// The result means nothing. The caller keeps it, so that the compiler keeps the reads.
func (c Typed) Prefetch(v reflect.Value) byte { return prefetch(c.schema.root, v) }

func prefetch(p *plan, v reflect.Value) (sum byte) {
	switch p.kind {
	case reflect.String:
		if s := v.String(); s != "" {
			return s[0]
		}
	case reflect.Slice:
		if v.Len() > 0 && v.Index(0).IsZero() {
			return 1
		}
	case reflect.Struct:
		for _, f := range p.fields {
			// Field is not free, and work between the reads lets fewer of them overlap.
			if f.kind == reflect.String || f.kind == reflect.Slice || f.kind == reflect.Struct {
				sum += prefetch(f.plan, v.Field(f.index))
			}
		}
	}
	return sum
}
