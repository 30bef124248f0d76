package trace_test

import (
	"strings"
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
		"comments":    "# a, b, c\n#d,e,f\na,1500,1.5\n#g, h\nb,0,0\na,2048,2000\n# 1,2,3",
		"other order": "Cost,Note,Key,Size\n1.5,,a,1500\n0,x,b,0\n2000,,a,2048\n",
		"other names": "My log\nkey,bytes,ms\na,1500,1.5\nb,0,0\na,2048,2000\n",
		"spreadsheet": "\ufeff,,,\nURL,Bytes,Time (ms),\na,1.5E+03,1.50,\n,,,\nb,0.0,0,\na,2048,2e3,\n",
	} {
		got, err := keySizeCost.Read(write(t, name, content))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}

	other := trace.Layout{Columns: []string{"cost", "", "key", "", "size"}, Separator: ':'}
	got, err := other.Read(write(t, "other", "1.5::a:x:1500\n0:x:b::0\n2s::a::2048\n"))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestAHeaderNamesTheColumns(t *testing.T) {
	want := trace.Trace{Requests: []int32{0, 1, 0}, Distinct: 2, Sizes: []int64{1, 2, 1}}
	for name, content := range map[string]string{
		"plain":     "key,size\na,1\nb,2\na,1\n",
		"extra":     "Value Size;Time;Cache_Key;key_size\n1;9:00;a;7\n2;;b;7\n1;9:01;a;7\n",
		"spaces":    "size key\n1 a\n2 b\n1 a\n",
		"title":     "The key log of 3 May, by host\n,\nsep=,\nkey,size\na,1\nb,2\na,1\n",
		"comments":  "# by time, key, size\nkey,size\n#a,1\n# b,2\nb,2\n#a,1\n",
		"commented": "# of 3 May\n# key,size\na,1\nb,2\na,1\n",
		"hashed":    "#key,size\na,1\nb,2\na,1\n",
		"total":     "key,size\na,1\nb,2\na,1\nTotal,4\n,\n",
		"sum":       "time,key,size\n1,a,1\n2,b,2\n3,a,1\n\"Grand total:\",,4\n",
		"total key": "key,size\ntotal,1\nb,2\ntotal,1\n",
	} {
		got, err := trace.Read(write(t, name, content))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}

	want.Sizes = nil
	for _, content := range []string{
		"Key\nGET /a\nGET /b\nGET /a\n", "Report,\nkey,time\na,1\nb,2\na,3\n", "# keys, in order\n#a\n#b\n#a\n",
		"a\nkey\na\n", "a,b\nkey,c\na,b\n", "a\nb,size\na\n", "a\nlock key\na\n",
	} {
		got, err := trace.Read(write(t, "keys", content))
		require.NoError(t, err, content)
		assert.Equal(t, want, got, content)
	}
}

func TestPublicTraces(t *testing.T) {
	columns, err := trace.ParseColumns("timestamp,anonymized key,key size,value size,client id,operation,TTL")
	require.NoError(t, err)
	var log strings.Builder
	for op := range strings.SplitSeq("get/gets/set/add/replace/cas/append/prepend/delete/incr/decr", "/") {
		log.WriteString("0,nz:u:e5,7,120,3," + op + ",0\n")
	}
	twitter, err := trace.Layout{Columns: columns}.Read(write(t, "cluster", log.String()))
	require.NoError(t, err)
	const get, set, del = trace.Get, trace.Set, trace.Delete
	assert.Equal(t, []trace.Op{get, get, set, set, set, set, set, set, del, set, set}, twitter.Ops)

	meta, err := trace.Read(write(t, "kvcache.csv",
		"key,op,size,op_count,key_size\n1,GET_LEASE,0,1,40\n1,SET_LEASE,9,1,40\n1,GET,9,2,40\n2,SET,5,1,40\n1,DELETE,,1,40\n"))
	require.NoError(t, err)
	assert.Equal(t, trace.Trace{
		Requests: []int32{0, 0, 0, 0, 1, 0}, Distinct: 2, Ops: []trace.Op{get, set, get, get, set, del}, Sizes: []int64{0, 9, 9, 9, 5, 0},
	}, meta)
}

func TestBadHeaderOrOpIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"url,size\na,1\n":           `line 1: the header "url,size" names no key`,
		"key,size,value_size\n":     "line 1: size is named twice",
		"key,op\na,get\na,touch\n":  `line 3: the op "touch"`,
		"key,op\na,set\n":           "no lookups",
		"key,op_count\na,2000000\n": `line 2: the op_count "2000000"`,
	} {
		_, err := trace.Read(write(t, "a.log", content))
		assert.ErrorContains(t, err, want)
	}
	_, err := keySizeCost.Read(write(t, "a.log", "key,size\na,1\n"))
	assert.ErrorContains(t, err, "no column named cost")
}

func TestBadLineIsNamedWithItsFault(t *testing.T) {
	for content, want := range map[string]string{
		"My log\na,1,1\n":        `line 1: no tab, semicolon, bar, comma or space divides "My log" into the 3 columns`,
		"a,1,1\r\n\r\nb,1,500,1": `line 3: ',' divides "b,1,500,1" into 4 columns, and 3 are named`,
		"url,cost,size\na,1,1\n": "line 1: the header has cost in column 2, but it is named as column 3",
		"a,1,1\nkey,size,cost\n": "line 2: a header comes after requests",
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

func TestWhatAnExportAddsIsNoRequest(t *testing.T) {
	for name, content := range map[string]string{
		"joined":           "time,key\n1,a\n2,b\ntime,key\n3,a\n",
		"joined with BOMs": "\ufeffkey,time\r\na,1\r\nb,2\r\n\ufeffkey,time\r\na,3\r\n",
		"psql":             " key | time \n-----+------\n a   |    1\n b   |    2\n a   |    3\n(3 rows)\n\n",
		"psql, one column": " key \n-----\n a\n b\n a\n(3 rows)\n\n",
	} {
		got, err := trace.Read(write(t, "log", content))
		assert.NoError(t, err, name)
		assert.Equal(t, trace.Trace{Requests: []int32{0, 1, 0}, Distinct: 2}, got, name)
	}
}

func TestUnnamedColumnsAreNotTakenForKeys(t *testing.T) {
	for _, content := range []string{
		"1700000000,a,10\n1700000001,a,10\n",
		"timestamp,url\n1700000000.25,/a\n1700000001.5,/a\n",
		"2026-01-01T00:00:00Z a\n2026-01-01T00:00:01Z a\n",
		"2026/01/01 00:00:00 a\n2026/01/01 00:00:01 a\n",
		"0,a,1,10,1,get,0\n1,a,1,10,1,get,0\n",
		`{"at":1,"id":"a"}` + "\n" + `{"at":2,"id":"a"}`,
		`{"time": 1, "key": "a"}` + "\n" + `{"time": 2, "key": "a"}`,
	} {
		path := write(t, "log", content)
		_, err := trace.Read(path)
		assert.ErrorContains(t, err, "-columns", content)
		_, err = trace.Layout{Columns: []string{"key"}}.Read(path)
		assert.NoError(t, err, content)
	}
	for _, content := range []string{"1700000000\n1700000001\n", "GET /a\nGET /b\n", "2026-01-01 00:00:00\n2026-01-01 00:00:01\n", "1,2\n3,4\n"} {
		_, err := trace.Read(write(t, "keys", content))
		assert.NoError(t, err, content)
	}
}
