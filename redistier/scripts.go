package redistier

import (
	"strings"

	"github.com/redis/go-redis/v9"
)

// Any script may run twice, since go-redis resends a command whose reply is lost, or long after its
// sender gave up, when a stalled connection comes back. Each is harmless then. None trusts a key's
// type or contents.

// helpers are the Lua functions that scripts share. A script is given those that it mentions.
var helpers = []struct{ name, source string }{
	// Unlike GET, MGET reads a key of another type as missing.
	{"text", `(key) return redis.call('MGET', key)[1] or ''`},
	// With the server's time in it, a script that runs again cannot bring back a deleted token.
	{"mint", `(nonce)
		local now = redis.call('TIME')
		return string.sub(redis.sha1hex(nonce .. now[1] .. '.' .. now[2]), 1, 16)`},
	{"extend", `(key, ms)
		if redis.call('PTTL', key) < tonumber(ms) then redis.call('PEXPIRE', key, ms) end`},
	// The first write needs no memory, which lets the script run on a full server. The journal is
	// bounded, and invalidations must get through.
	{"journal", `()
		local month = '2592000000'
		redis.call('PEXPIRE', KEYS[1], month)
		local j = redis.pcall('HMGET', KEYS[1], 'id', 'sent', 'tick')
		if j and j[1] and #j[1] == 16 and string.match(j[2] or '', '^%d+$') and string.match(j[3] or '', '^%d+$') then
			return j[1], tonumber(j[2]), tonumber(j[3])
		end
		local id = mint(ARGV[1])
		redis.call('DEL', KEYS[1])
		redis.call('HSET', KEYS[1], 'id', id, 'sent', '0', 'tick', '0')
		redis.call('PEXPIRE', KEYS[1], month)
		return id, 0, 0`},
}

func newScript(source string) *redis.Script { return redis.NewScript(withHelpers(source)) }

func withHelpers(source string) string {
	for i := len(helpers) - 1; i >= 0; i-- {
		if h := helpers[i]; strings.Contains(source, h.name+"(") {
			source = "local function " + h.name + h.source + "\nend\n" + source
		}
	}
	return source
}

// Scripts about one entry. KEYS are its record, lease and guard. A lease is three tokens: the guard
// that it was granted under, its owner, and its own.
var (
	// claimScript takes the owner, the lease's life, the guard's, the head of the record that the
	// owner found wanting, and whether to take the lease by force. It returns the lease that stands,
	// or nothing if the record has changed.
	claimScript = newScript(`
		local owner, force = ARGV[1], ARGV[5] == '1'
		local guard = text(KEYS[3])
		if not force then
			local head = redis.pcall('GETRANGE', KEYS[1], 0, 19)
			if type(head) ~= 'string' then head = '' end
			if head ~= ARGV[4] then return '' end
			local held = text(KEYS[2])
			if #held == 48 and string.sub(held, 1, 16) == guard then return held end
		end
		local token = mint(owner .. KEYS[2])
		local new = #guard ~= 16
		if new then guard = token end
		local lease = guard .. owner .. token
		redis.call('SET', KEYS[2], lease, 'PX', ARGV[2])
		if new then redis.call('SET', KEYS[3], guard) end
		extend(KEYS[3], ARGV[3])
		if force then redis.call('DEL', KEYS[1]) end
		return lease`)

	// renewScript takes the lease, its life and the guard's.
	renewScript = newScript(`
		if text(KEYS[2]) == ARGV[1] then
			redis.call('PEXPIRE', KEYS[2], ARGV[2])
			extend(KEYS[3], ARGV[3])
		end
		return 0`)

	// releaseScript takes the lease.
	releaseScript = newScript(`
		if text(KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end
		return 0`)

	// commitScript takes the lease, the record, its life and the guard's. It returns 1 if it stored.
	commitScript = newScript(`
		if text(KEYS[2]) ~= ARGV[1] or text(KEYS[3]) ~= string.sub(ARGV[1], 1, 16) then return 0 end
		redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
		redis.call('DEL', KEYS[2])
		extend(KEYS[3], ARGV[4])
		return 1`)
)

// The link's reads are scripts too, since a client may send plain reads to a replica that lags.
var (
	// readScript takes a record's key and its guard's. It returns the record's life and both values.
	readScript = newScript(`
		local found = redis.call('MGET', KEYS[1], KEYS[2])
		return {redis.call('PTTL', KEYS[1]), found[1] or '', found[2] or ''}`)

	// tokenScript returns a tag's token.
	tokenScript = newScript(`return text(KEYS[1])`)
)

// joinScript takes a nonce and a life. It returns a tag's token, which it keeps for at least that long.
var joinScript = newScript(`
	local token = text(KEYS[1])
	if #token ~= 16 then
		token = mint(ARGV[1] .. KEYS[1])
		redis.call('SET', KEYS[1], token)
	end
	extend(KEYS[1], ARGV[2])
	return token`)

// Scripts about the journal, which is their one key. Each takes a nonce first.
var (
	positionSource = withHelpers(`return {journal()}`)
	positionScript = redis.NewScript(positionSource)

	// announceScript takes the channel and a message, and publishes it with the next number.
	announceScript = newScript(`
		local id = journal()
		local sent = redis.call('HINCRBY', KEYS[1], 'sent', 1)
		redis.call('PUBLISH', ARGV[2], id .. string.format('%d ', sent) .. ARGV[3])
		return 0`)

	// stampScript takes the stripes of tags that are being invalidated.
	stampScript = newScript(`
		journal()
		local tick = string.format('%d', redis.call('HINCRBY', KEYS[1], 'tick', 1))
		for i = 2, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], tick) end
		return 0`)

	// sparedScript takes an earlier id and tick, and fields. It returns 1 if none was stamped since.
	sparedScript = newScript(`
		if journal() ~= ARGV[2] then return 0 end
		for i = 4, #ARGV do
			local stamp = tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or '0')
			if not stamp or stamp > tonumber(ARGV[3]) then return 0 end
		end
		return 1`)
)
