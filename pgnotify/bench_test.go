package pgnotify_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// BenchmarkDelivery times from the sending of COMMIT until the last instance has dropped the key. The commit
// does not wait for the disk.
func BenchmarkDelivery(b *testing.B) {
	for _, instances := range []int{1, 8, 64} {
		b.Run(fmt.Sprintf("instances=%d", instances), func(b *testing.B) {
			s := newSite(b)
			s.exec("INSERT INTO items VALUES ('k', '')")
			s.addTrigger()
			var dropped sync.WaitGroup
			fleet := make([]instance[string], instances)
			for i := range fleet {
				fleet[i] = join(s, setup[string]{cache: defter.Config[string, string]{OnRemove: func(string, string, defter.Cause) { dropped.Done() }}})
			}
			var times []time.Duration
			for b.Loop() {
				for _, in := range fleet {
					dropped.Add(1)
					require.NoError(b, in.cache.Set("k", "old"))
				}
				tx := s.begin()
				_, err := tx.Exec(b.Context(), "UPDATE items SET value = 'new'")
				require.NoError(b, err)
				began := time.Now()
				require.NoError(b, tx.Commit(b.Context()))
				dropped.Wait()
				times = append(times, time.Since(began))
			}
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
			b.ReportMetric(float64(times[len(times)*99/100].Microseconds()), "p99-µs")
		})
	}
}

// BenchmarkWrite times a durable transaction that updates one row, with one instance listening. With several
// writers it shows the lock that makes notifying commits take turns.
func BenchmarkWrite(b *testing.B) {
	for _, writers := range []int{1, 8} {
		for _, way := range []string{"plain", "trigger", "Delete"} {
			b.Run(fmt.Sprintf("writers=%d/%s", writers, way), func(b *testing.B) {
				s, ctx := newSite(b), b.Context()
				s.exec("INSERT INTO items SELECT n, '' FROM generate_series(0, $1::int) AS n", writers)
				if way == "trigger" {
					s.addTrigger()
				}
				in := s.join()
				pool := s.openPool(func(cfg *pgxpool.Config) {
					cfg.MaxConns = int32(writers)
					cfg.ConnConfig.RuntimeParams["synchronous_commit"] = "on"
				})
				write := func(key string) error {
					return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
						_, err := tx.Exec(ctx, "UPDATE items SET value = 'new' WHERE id = $1", key)
						if err != nil || way != "Delete" {
							return err
						}
						return in.Delete(ctx, tx, key)
					})
				}
				run := func(n int) {
					var all sync.WaitGroup
					for w := range writers {
						all.Go(func() {
							for i := w; i < n; i += writers {
								assert.NoError(b, write(strconv.Itoa(w)))
							}
						})
					}
					all.Wait()
				}
				run(10 * writers) // to connect, and to plan
				b.ResetTimer()
				run(b.N)
			})
		}
	}
}

// BenchmarkBulkInsert times one statement, at the most rows whose keys are sent and past that.
func BenchmarkBulkInsert(b *testing.B) {
	for _, rows := range []int{10_000, 100_000} {
		for _, way := range []string{"plain", "trigger"} {
			b.Run(fmt.Sprintf("rows=%d/%s", rows, way), func(b *testing.B) {
				s := newSite(b)
				if way == "trigger" {
					s.addTrigger()
				}
				for b.Loop() {
					s.exec("INSERT INTO items SELECT n, '' FROM generate_series(1, $1::int) AS n", rows)
					b.StopTimer()
					s.exec("TRUNCATE items")
					b.StartTimer()
				}
			})
		}
	}
}
