package cache

// IncrementInt adds n to an int, and returns the sum.
func (c *store) IncrementInt(k string, n int) (int, error) { return stepExact(c, k, up, n) }

// DecrementInt subtracts n from an int, and returns what is left.
func (c *store) DecrementInt(k string, n int) (int, error) { return stepExact(c, k, down, n) }

// IncrementInt8 adds n to an int8, and returns the sum.
func (c *store) IncrementInt8(k string, n int8) (int8, error) { return stepExact(c, k, up, n) }

// DecrementInt8 subtracts n from an int8, and returns what is left.
func (c *store) DecrementInt8(k string, n int8) (int8, error) { return stepExact(c, k, down, n) }

// IncrementInt16 adds n to an int16, and returns the sum.
func (c *store) IncrementInt16(k string, n int16) (int16, error) { return stepExact(c, k, up, n) }

// DecrementInt16 subtracts n from an int16, and returns what is left.
func (c *store) DecrementInt16(k string, n int16) (int16, error) { return stepExact(c, k, down, n) }

// IncrementInt32 adds n to an int32, and returns the sum.
func (c *store) IncrementInt32(k string, n int32) (int32, error) { return stepExact(c, k, up, n) }

// DecrementInt32 subtracts n from an int32, and returns what is left.
func (c *store) DecrementInt32(k string, n int32) (int32, error) { return stepExact(c, k, down, n) }

// IncrementInt64 adds n to an int64, and returns the sum.
func (c *store) IncrementInt64(k string, n int64) (int64, error) { return stepExact(c, k, up, n) }

// DecrementInt64 subtracts n from an int64, and returns what is left.
func (c *store) DecrementInt64(k string, n int64) (int64, error) { return stepExact(c, k, down, n) }

// IncrementUint adds n to a uint, and returns the sum.
func (c *store) IncrementUint(k string, n uint) (uint, error) { return stepExact(c, k, up, n) }

// DecrementUint subtracts n from a uint, and returns what is left.
func (c *store) DecrementUint(k string, n uint) (uint, error) { return stepExact(c, k, down, n) }

// IncrementUintptr adds n to a uintptr, and returns the sum.
func (c *store) IncrementUintptr(k string, n uintptr) (uintptr, error) { return stepExact(c, k, up, n) }

// DecrementUintptr subtracts n from a uintptr, and returns what is left.
func (c *store) DecrementUintptr(k string, n uintptr) (uintptr, error) {
	return stepExact(c, k, down, n)
}

// IncrementUint8 adds n to a uint8, and returns the sum.
func (c *store) IncrementUint8(k string, n uint8) (uint8, error) { return stepExact(c, k, up, n) }

// DecrementUint8 subtracts n from a uint8, and returns what is left.
func (c *store) DecrementUint8(k string, n uint8) (uint8, error) { return stepExact(c, k, down, n) }

// IncrementUint16 adds n to a uint16, and returns the sum.
func (c *store) IncrementUint16(k string, n uint16) (uint16, error) { return stepExact(c, k, up, n) }

// DecrementUint16 subtracts n from a uint16, and returns what is left.
func (c *store) DecrementUint16(k string, n uint16) (uint16, error) { return stepExact(c, k, down, n) }

// IncrementUint32 adds n to a uint32, and returns the sum.
func (c *store) IncrementUint32(k string, n uint32) (uint32, error) { return stepExact(c, k, up, n) }

// DecrementUint32 subtracts n from a uint32, and returns what is left.
func (c *store) DecrementUint32(k string, n uint32) (uint32, error) { return stepExact(c, k, down, n) }

// IncrementUint64 adds n to a uint64, and returns the sum.
func (c *store) IncrementUint64(k string, n uint64) (uint64, error) { return stepExact(c, k, up, n) }

// DecrementUint64 subtracts n from a uint64, and returns what is left.
func (c *store) DecrementUint64(k string, n uint64) (uint64, error) { return stepExact(c, k, down, n) }

// IncrementFloat32 adds n to a float32, and returns the sum.
func (c *store) IncrementFloat32(k string, n float32) (float32, error) { return stepExact(c, k, up, n) }

// DecrementFloat32 subtracts n from a float32, and returns what is left.
func (c *store) DecrementFloat32(k string, n float32) (float32, error) {
	return stepExact(c, k, down, n)
}

// IncrementFloat64 adds n to a float64, and returns the sum.
func (c *store) IncrementFloat64(k string, n float64) (float64, error) { return stepExact(c, k, up, n) }

// DecrementFloat64 subtracts n from a float64, and returns what is left.
func (c *store) DecrementFloat64(k string, n float64) (float64, error) {
	return stepExact(c, k, down, n)
}
