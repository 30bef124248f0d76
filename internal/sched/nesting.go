package sched

// Encloses reports whether n, or a job whose loader made n and waits for it, is a job of s that loads a
// key. The key has the hash, and loads knows it.
//
// The graph cannot tell: once a write has superseded a load, its loader could ask for the same key, and
// get a new job, for ever.
func (s *Scheduler) Encloses(n *Node, hash uint64, loads func(Runner) bool) bool {
	if n == nil || n.job == nil {
		return false
	}
	n.job.beginNesting()
	if !s.isNesting(hash) { // which spares a walk through every enclosing job
		return false
	}
	for j := n.job; j != nil && !j.is(ended); j = j.parent.Load() {
		if j.sched == s && loads(j.runner) {
			return true
		}
	}
	return false
}

func (s *Scheduler) isNesting(hash uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nesting[hash] > 0
}

// beginNesting counts the keys of a job whose loader asks for a load, until the job ends.
func (j *Job) beginNesting() {
	s := j.sched
	s.mu.Lock()
	defer s.mu.Unlock()
	before := j.state.Or(nesting)
	if before&(nesting|ended) != 0 {
		return
	}
	if s.nesting == nil {
		s.nesting = make(map[uint64]int)
	}
	for _, hash := range j.runner.Hashes() {
		s.nesting[hash]++
	}
}

func (j *Job) endNesting() {
	s := j.sched
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, hash := range j.runner.Hashes() {
		s.nesting[hash]--
		if s.nesting[hash] == 0 {
			delete(s.nesting, hash)
		}
	}
}
