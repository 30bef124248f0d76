// Package cacheline keeps what one core writes away from what the others read.
package cacheline

// Size is the bytes of a cache line.
const Size = 64

// A Pad between two fields keeps them on different lines.
type Pad [Size]byte
