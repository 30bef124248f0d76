package trace_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bench/internal/trace"
)

var keySizeCost = trace.Layout{Columns: []string{"key", "size", "cost"}}

func TestEveryFormOfColumnsReadsAlike(t *testing.T) {
	want := trace.Trace{
		Requests: []int32{0, 1, 0},
		Distinct: 2,
		Sizes:    []int64{1500, 0, 2048},
		Costs:    []time.Duration{1500 * time.Microsecond, 0, 2 * time.Second},
	}
	for name, content := range map[string]string{
		"commas":      "a,1500,1.5\nb,0,0\na,2048,2000",
		"semicolons":  "a,1;1500;1.5\r\na,2;0;0\r\na,1;2048;2000\r\n",
		"tabs":        "GET /a\t1500\t1.5\rGET /b\t0\t0\rGET /a\t2048\t2000\r",
		"aligned":     "  a   1500  1.5\n  b      -    0 \n  a   2048 2000\n",
		"quoted":      "\"GET /a\" 1500 1.5\n\"GET /b\" \"0\" 0\n\"GET /a\" 2048 2000\n",
		"units":       "a, 1.5kB, 1500us\nb, 0 B, 0s\na, 2 KiB, 2 s\n",
		"spreadsheet": "\ufeff,,,\nURL,Bytes,Time (ms),\na,1.5E+03,1.50,\n,,,\nb,0.0,0,\na,2048,2e3,\n",
	} {
		got, err := keySizeCost.Read(write(t, name, content))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}

	other := trace.Layout{Columns: []string{"cost", "-", "key", "-", "size"}, Separator: ':'}
	got, err := other.Read(write(t, "other", "1.5::a:x:1500\n0:x:b::0\n2s::a::2048\n"))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestBadLineIsNamedWithItsFault(t *testing.T) {
	for content, want := range map[string]string{
		"My log\na,1,1\n":        `line 1: no tab, semicolon, bar, comma or space divides "My log" into the 3 columns`,
		"a,1,1\r\n\r\nb,1,500,1": `line 3: ',' divides "b,1,500,1" into 4 columns, and 3 are named`,
		"key,cost,size\na,1,1\n": "line 1: the header has cost in column 2, but it is named as column 3",
		"a,1,1\nkey,size,cost\n": `line 2: the size "size"`,
		",1,1":                   "the key is empty",
		"a,,1":                   `the size ""`,
		"a;1.000;1":              `the size "1.000"`,
		"a;1,000;1":              `the size "1,000"`,
		"a,0.5,1":                `the size "0.5"`,
		"a,-1,1":                 `the size "-1"`,
		"a,4K,1":                 `the size "4K"`,
		"a,NaN,1":                `the size "NaN"`,
		"a,1e30,1":               "over 1024TiB",
		"a;1;1,5":                `the cost "1,5"`,
		"a,1,-1":                 `the cost "-1"`,
		"a,1,1e30":               `the cost "1e30"`,
	} {
		_, err := keySizeCost.Read(write(t, "a.log", content))
		assert.ErrorContains(t, err, want)
	}
	_, err := keySizeCost.Read(write(t, "a.u64", binaryKeys(1)))
	assert.ErrorContains(t, err, "has no columns")
}
