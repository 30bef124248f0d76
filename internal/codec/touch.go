package codec

import "reflect"

// Touch reads the start of each string and slice in *v, but follows them no further. Touching many
// values in a row lets the cache misses overlap, which encoding them would take one at a time.
//
// The result means nothing. The caller keeps it, so that the compiler keeps the reads.
func (c Typed[T]) Touch(v *T) byte { return touch(c.schema.root, reflect.ValueOf(v).Elem()) }

func touch(p *plan, v reflect.Value) (sum byte) {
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
			if f.kind == reflect.String || f.kind == reflect.Slice || f.kind == reflect.Struct {
				sum += touch(f.plan, v.Field(f.index))
			}
		}
	}
	return sum
}
