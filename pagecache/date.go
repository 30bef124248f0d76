package pagecache

import (
	"net/http"
	"regexp"
	"strings"
	"time"
)

// dateShape is the grammar of the three forms of HTTP-date (RFC 9110, 5.6.7), in upper case.
var dateShape = regexp.MustCompile(`^(` +
	`[A-Z]{3}, \d\d [A-Z]{3} \d{4} \d\d:\d\d:\d\d GMT|` +
	`[A-Z]{6,9}, \d\d-[A-Z]{3}-\d\d \d\d:\d\d:\d\d GMT|` +
	`[A-Z]{3} [A-Z]{3} [ \d]\d \d\d:\d\d:\d\d \d{4})$`)

// parseDate reads a field that must be one HTTP-date, in either case (RFC 9111, 4.2). On its own,
// http.ParseTime also takes doubled spaces, one-digit hours, fractions of a second and other zones.
func parseDate(lines []string) (date time.Time, ok bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(strings.TrimSpace(lines[0]))
	date, err := http.ParseTime(text)
	return date, err == nil && dateShape.MatchString(text)
}

// setDate gives a response the Date that it lacks.
func setDate(h http.Header) {
	if _, ok := h["Date"]; !ok {
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
}
