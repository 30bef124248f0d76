package ristretto_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/compat/ristretto"
)

func TestAWriterMayHoldALockThatCallbacksTake(t *testing.T) {
	for _, callback := range []string{"OnEvict", "OnReject", "OnExit"} {
		synctest.Test(t, func(t *testing.T) {
			lock, heard := make(chan struct{}, 1), 0 // a channel, so that synctest sees a deadlock
			hear := func(*ristretto.Item[int]) {
				lock <- struct{}{}
				heard++
				<-lock
			}
			config, want := ristretto.Config[int, int]{MaxCost: 2}, 1
			switch callback {
			case "OnEvict":
				config.OnEvict, want = hear, 2
			case "OnReject":
				config.OnReject = hear
			case "OnExit":
				config.OnExit, want = func(int) { hear(nil) }, 3
			}
			c := newCache(t, config)
			lock <- struct{}{}
			for key, cost := range []int64{1, 1, 1, 3} {
				c.Set(key, key, cost)
			}
			c.UpdateMaxCost(1)
			<-lock
			c.Wait()
			equal(t, callback, heard, want)
		})
	}
}

func TestClearAndCloseWaitForCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exits := 0
		c := newCache(t, ristretto.Config[int, int]{MaxCost: 1, OnExit: func(int) {
			time.Sleep(time.Second)
			exits++
		}})
		for _, end := range []func(){c.Clear, c.Close} {
			exits = 0
			c.Set(1, 1, 1)
			c.Set(2, 2, 1)
			end()
			equal(t, "exits", exits, 2)
		}
	})
}

func TestTheBacklogOfCallbacksIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var exits atomic.Int32
		resume := make(chan struct{})
		c := newCache(t, ristretto.Config[int, int]{
			MaxCost: 1, Metrics: true,
			OnEvict: func(*ristretto.Item[int]) { <-resume },
			OnExit:  func(int) { exits.Add(1) },
		})
		const taken = 2 + outbox.MaxLag // the second evicts
		for key := range taken + 5 {
			equal(t, "taken", c.Set(key, key, 1), key < taken)
		}
		equal(t, "dropped", c.Metrics.SetsDropped(), 5)

		var held int
		c.IterValues(func(key int) bool { held = key; return true })
		equal(t, "an update is taken", c.Set(held, -1, 1), true)
		value, _ := c.Get(held)
		equal(t, "the updated value", value, -1)
		equal(t, "a rejection is taken", c.Set(held, -2, 2), false)

		close(resume)
		c.Wait()
		equal(t, "taken afterwards", c.Set(-1, 0, 1), true)
		c.Close()
		equal(t, "exits", exits.Load(), taken+2)
	})
}

func TestACallbackMayWaitClearOrEndItsGoroutine(t *testing.T) {
	var c *ristretto.Cache[int, int]
	for _, act := range []func(){func() { c.Wait() }, func() { c.Clear() }, runtime.Goexit, func() { panic("on purpose") }} {
		synctest.Test(t, func(t *testing.T) {
			exits := 0
			c = newCache(t, ristretto.Config[int, int]{
				MaxCost: 1, OnReject: func(*ristretto.Item[int]) { act() }, OnExit: func(int) { exits++ },
			})
			c.Set(1, 1, 2)
			c.Set(2, 2, 2)
			c.Wait()
			equal(t, "exits", exits, 2)
		})
	}
}

func TestAnUpdateOutlivesThePreviousDeadline(t *testing.T) {
	for _, ttl := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, ristretto.Config[int, int]{
				MaxCost:      10,
				ShouldUpdate: func(int, int) bool { return true },
				OnExit:       func(int) { time.Sleep(time.Minute) },
			})
			c.SetWithTTL(0, 1, 1, time.Second)
			c.SetWithTTL(0, 2, 1, ttl)
			value, _ := c.Get(0)
			equal(t, "the value", value, 2)
		})
	}
}

func TestOnExitMayWriteTheKeyAgain(t *testing.T) {
	var c *ristretto.Cache[int, int]
	for _, remove := range []func(){func() { c.Set(0, 2, 1) }, func() { c.Set(0, 2, 11) }, func() { c.Del(0) }} {
		c = newCache(t, ristretto.Config[int, int]{
			MaxCost:      10,
			ShouldUpdate: func(int, int) bool { return true },
			OnExit: func(value int) {
				if value == 1 {
					c.Set(0, 3, 1)
				}
			},
		})
		c.Set(0, 1, 1)
		remove()
		c.Wait()
		value, _ := c.Get(0)
		equal(t, "the value", value, 3)
	}
}
