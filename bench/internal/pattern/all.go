package pattern

// All lists the patterns.
var All = []Pattern{
	{"tokens", "write 0.1 of new keys, then read each once", func(c *client) func() {
		return func() { c.handOver(c.times(0.1)) }
	}},
	{"few tokens", "the same, 20 keys at a time", func(c *client) func() {
		return func() { c.handOver(20) }
	}},
	{"queue", "write a new key, and read the one written 0.5 before", func(c *client) func() {
		next := 0
		return func() {
			c.write(next + c.times(0.5))
			c.read(next)
			next++
		}
	}},
	{"tokens and Zipf", "tokens, with as many Zipf requests between the batches", func(c *client) func() {
		zipf := c.zipf()
		return func() {
			c.handOver(c.times(0.1))
			zipf(c.times(0.1))
		}
	}},
	{"tokens after Zipf", "phases of 10: Zipf, then tokens", func(c *client) func() {
		zipf := c.zipf()
		return func() {
			zipf(c.times(10))
			for range 50 {
				c.handOver(c.times(0.2))
			}
		}
	}},
	{"blocks", "0.5 of new keys, read twice", func(c *client) func() {
		return func() { c.loop(c.newKeys(c.times(0.5)), 2) }
	}},
	{"loop and blocks", "phases of 10: a loop over 0.8, then blocks", func(c *client) func() {
		looped := c.newKeys(c.times(0.8))
		return func() {
			c.loop(looped, 12)
			for range 10 {
				c.loop(c.newKeys(c.times(0.5)), 2)
			}
		}
	}},
	{"new loops", "0.8 of new keys, read five times", func(c *client) func() {
		return func() { c.loop(c.newKeys(c.times(0.8)), 5) }
	}},
	{"shift", "0.9 of new keys, read at random for 10", func(c *client) func() {
		return func() { c.uniform(c.newKeys(c.times(0.9)), c.times(10)) }
	}},
	{"quick shift", "0.5 of new keys, read at random for 2", func(c *client) func() {
		return func() { c.uniform(c.newKeys(c.times(0.5)), c.times(2)) }
	}},
	{"two sets", "two sets of 0.7, read at random for 5 in turn", func(c *client) func() {
		day, night := c.newKeys(c.times(0.7)), c.newKeys(c.times(0.7))
		return func() {
			c.uniform(day, c.times(5))
			c.uniform(night, c.times(5))
		}
	}},
	{"drift", "a set of 0.7 read at random, that moves by a key every 10 requests", func(c *client) func() {
		return func() { c.uniform(keys{c.reads / 10, c.times(0.7)}, 10) }
	}},
	{"feed", "a new key every 4 requests, and interest that fades over 0.5", func(c *client) func() {
		return func() { c.fetch(c.reads/4 - int(c.ExpFloat64()*float64(c.times(0.5)))) }
	}},
	{"bursts", "Zipf, and 0.05 of new keys read four times", func(c *client) func() {
		zipf := c.zipf()
		return func() {
			zipf(c.times(0.2))
			c.loop(c.newKeys(c.times(0.05)), 4)
		}
	}},
	{"tight loop", "a loop over 1.05", func(c *client) func() {
		return func() { c.loop(keys{0, c.times(1.05)}, 1) }
	}},
	{"long loops", "1.5 of new keys, read ten times", func(c *client) func() {
		return func() { c.loop(c.newKeys(c.times(1.5)), 10) }
	}},
	{"to and fro", "1.5 of keys, read forward and then backward", func(c *client) func() {
		return func() {
			n := c.times(1.5)
			for i := range 2 * n {
				c.fetch(min(i, 2*n-1-i))
			}
		}
	}},
	{"Zipf", "Zipf(1.01) over 50", func(c *client) func() {
		zipf := c.zipf()
		return func() { zipf(1) }
	}},
	{"new Zipfs", "Zipf over new keys every 10", func(c *client) func() {
		return func() { c.zipf()(c.times(10)) }
	}},
	{"Zipf and scans", "Zipf for 5, then a scan of 3", func(c *client) func() {
		zipf := c.zipf()
		return func() {
			zipf(c.times(5))
			c.loop(c.newKeys(c.times(3)), 1)
		}
	}},
}
