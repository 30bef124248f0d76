package trace

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// maxSize is a petabyte, and leaves room to add.
const maxSize = 1 << 50

var (
	units = map[string]float64{
		"": 1, "b": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
	// 1.000 is a thousand in much of the world.
	maybeThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

// ParseSize reads a number of bytes, such as 1500, 1.5kB or 64 MiB.
func ParseSize(text string) (int64, error) {
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	unit, known := units[strings.ToLower(text[len(digits):])]
	digits = strings.TrimSpace(digits)
	n, err := strconv.ParseFloat(digits, 64)
	switch {
	case err != nil || !known || n < 0 || unit == 1 && (n != math.Trunc(n) || maybeThousands.MatchString(digits)):
		return 0, fmt.Errorf("the size %.40q is not a number of bytes such as 1500, 1.5kB or 64MiB", text)
	case n*unit > maxSize:
		return 0, fmt.Errorf("the size %.40q is over 1024TiB", text)
	}
	return int64(math.Round(n * unit)), nil
}

// FormatSize uses the largest unit that is exact.
func FormatSize(bytes int64) string {
	names := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(names) > 1 && bytes%1024 == 0 {
		bytes, names = bytes/1024, names[1:]
	}
	return strconv.FormatInt(bytes, 10) + names[0]
}

// parseCost reads a duration, or a number of milliseconds.
func parseCost(text string) (time.Duration, error) {
	duration := text
	if digits := strings.TrimRightFunc(text, unicode.IsLetter); digits != text {
		duration = strings.TrimSpace(digits) + text[len(digits):]
	} else if n, err := strconv.ParseFloat(text, 64); err == nil {
		duration = strconv.FormatFloat(n, 'f', -1, 64) + "ms"
	}
	cost, err := time.ParseDuration(duration)
	if err != nil || cost < 0 {
		return 0, fmt.Errorf("the cost %.40q is not a time such as 12.5 or 12.5ms", text)
	}
	return cost, nil
}
