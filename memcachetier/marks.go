package memcachetier

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter/internal/fleet"
)

// A write reaches only the servers that its writer maps its items to. So instances must agree on a mapping,
// and no record may outlive a change to it. For this each server has an id, and a mark that names the mapping.
//
// An instance that finds another mapping's mark replaces it with its own, as disputed. No one reads records
// during a dispute. Once the marks have stood for MaxLag, whoever had the other mapping is gone, since they
// would have replaced them in turn. Then an instance clears the namespace, and ends the dispute.
// docs/fleet-protocol.md specifies the items.
const markVersion = "1 "

var errDisputed = errors.New("the list of servers has changed, a server has restarted, or another instance has a different list or cannot reach a server")

// A survey is what a check learned from all the servers. It does not change once it is shared.
type survey struct {
	layout *layout
	own    string           // the undisputed mark of this instance's mapping
	marks  []*memcache.Item // by server; nil if it has none
	began  time.Time
	since  time.Time // when these marks were first seen
}

func disputed(mark string) []byte { return []byte(mark + " " + fleet.Nonce()) }

func (v *survey) agreed() bool {
	return !slices.ContainsFunc(v.marks, func(mark *memcache.Item) bool { return valueOf(mark) != v.own })
}

func (v *survey) foreign() bool {
	return slices.ContainsFunc(v.marks, func(mark *memcache.Item) bool { return mark != nil && !strings.HasPrefix(valueOf(mark), v.own) })
}

// review reads every server's mark, and takes the next step toward agreement.
func (s *store) review(ctx context.Context) (*survey, error) {
	l, err := s.router.probe()
	if err != nil {
		s.CountError(err)
		return nil, err
	}
	last := s.surveyed.Load()
	v, err := s.survey(ctx, l)
	if err != nil {
		return nil, err
	}
	if slices.EqualFunc(v.marks, last.marks, func(a, b *memcache.Item) bool { return valueOf(a) == valueOf(b) }) {
		v.since = last.since
	}
	if l != last.layout {
		s.pool.closeIdle() // some may lead to servers that have left
	}

	// The marks alone do not show a change to servers that had no part in the last mapping.
	changed := l != last.layout || last.own != "" && v.own != last.own
	unmarked := slices.Contains(v.marks, nil)
	var commands []command
	switch {
	case changed || v.foreign() || unmarked && !last.agreed():
		commands = l.onEach(on(set, s.keys.mark).holding(disputed(v.own), never))
	case unmarked:
		commands = l.onEach(on(add, s.keys.mark).holding([]byte(v.own), never))
	case !v.agreed() && v.began.Sub(v.since) >= s.maxLag:
		commands, err = s.settle(ctx, v)
	}
	if err == nil && len(commands) > 0 {
		v, err = s.remark(ctx, v, commands)
	}
	if err != nil {
		return nil, err
	}
	s.surveyed.Store(v)
	return v, nil
}

// survey gives an id to each server that lacks one. It names the mapping by ids, since instances may know one
// server by different addresses.
func (s *store) survey(ctx context.Context, l *layout) (*survey, error) {
	v := &survey{layout: l, began: time.Now()}
	read := slices.Concat(l.onEach(on(get, s.keys.server)), l.onEach(on(get, s.keys.mark)))
	replies, err := s.conn.Call(ctx, read...)
	if err != nil {
		return nil, err
	}
	n := len(l.servers)
	if slices.ContainsFunc(replies[:n], func(id reply) bool { return !id.ok }) {
		plant := l.onEach(on(add, s.keys.server))
		for i := range plant {
			plant[i].item.Value = []byte(fleet.Nonce())
		}
		if _, err := s.conn.Call(ctx, plant...); err != nil {
			return nil, err
		}
		replies, err = s.conn.Call(ctx, read...)
		if err != nil {
			return nil, err
		}
	}

	name := sha256.New()
	for _, server := range l.picks {
		if id := replies[server].item; id != nil { // if it is gone again, the next check finds a change
			name.Write(id.Value)
		}
	}
	v.own, v.since = markVersion+base64.RawURLEncoding.EncodeToString(name.Sum(nil)), time.Now()
	for _, mark := range replies[n:] {
		v.marks = append(v.marks, mark.item)
	}
	return v, nil
}

// remark writes marks, and returns the survey with those that then stand. Another instance may have come first.
func (s *store) remark(ctx context.Context, v *survey, commands []command) (*survey, error) {
	if _, err := s.conn.Call(ctx, commands...); err != nil {
		return nil, err
	}
	replies, err := s.conn.Call(ctx, v.layout.onEach(on(get, s.keys.mark))...)
	next := &survey{layout: v.layout, own: v.own, began: v.began, since: time.Now()}
	for _, mark := range replies {
		next.marks = append(next.marks, mark.item)
	}
	return next, err
}

// settle clears the namespace, and returns the commands that end the dispute unless a mark has changed.
// The announcement is for instances that have missed the whole dispute.
func (s *store) settle(ctx context.Context, v *survey) ([]command, error) {
	all := fleet.Invalidation{Kind: fleet.OfAll}
	if err := s.Forget(ctx, all); err != nil {
		return nil, err
	}
	commands := v.layout.onEach(on(cas, s.keys.mark).holding([]byte(v.own), never))
	for i, mark := range v.marks {
		commands[i].item.CasID = mark.CasID
	}
	return commands, s.Announce(ctx, s.Announcements(all))
}

// warnOfPending starts a dispute while a server that is out of reach holds up this instance's writes. The
// others may not miss that server: they may reach it, or have a list without it. It has a goroutine of its
// own, since a check may hang.
func (s *store) warnOfPending() {
	var last *survey
	var ticks int // since that survey. They stand still in a pause of the process, which is no server's fault.
	for fleet.Sleep(s.Life, s.maxLag/8) {
		if v := s.surveyed.Load(); v != last {
			last, ticks = v, 0
		}
		ticks++
		if ticks <= 4 || s.Backlog.Len() == 0 {
			continue
		}
		l, err := s.router.current()
		if err != nil || len(l.servers) == 1 {
			continue
		}
		ctx, cancel := context.WithTimeout(s.Link.Insist(s.Life), s.maxLag/8)
		_, _ = s.conn.Call(ctx, l.onEach(on(set, s.keys.mark).holding(disputed(markVersion+"-"), never))...) // some server will fail
		cancel()
	}
}
