package redistier

import (
	"crypto/fips140"
	"slices"
	"strconv"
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

	// identity.go explains the next four.
	{"identity", `()
		local info = redis.pcall('INFO', 'replication')
		local at = type(info) == 'string' and string.find(info, 'master_replid:', 1, true)
		return at and string.sub(info, at + 14, at + 19) or ''`},
	{"issue", `(nonce)
		local id = identity()
		if id == '' then return mint(nonce) end
		return '@' .. id .. string.sub(mint(nonce), 1, 9)`},
	{"adopter", `(key, id)
		local first = text(key)
		if first == '' then
			redis.pcall('SET', key, id, 'PX', '2592000000')
			return id
		end
		if redis.call('PTTL', key) < 1296000000 then redis.call('PEXPIRE', key, '2592000000') end
		return first`},
	{"trusted", `(key, adopterKey)
		local token = text(key)
		if #token ~= 16 then return '' end
		local id = identity()
		if id == '' or id == (string.match(token, '^@(......)') or adopter(adopterKey, id)) then return token end
		redis.call('DEL', key)
		return ''`},

	// It returns the journal's id and counts, the primary's identity, and 1 if a release that knows nothing of
	// identities or types of key has used the journal since the last call. Those keep it for 30 days, not 29.
	//
	// The first write needs no memory, which lets the script run on a full server. The journal is bounded,
	// and invalidations must get through.
	{"journal", `()
		local life, primary = '2505600000', identity()
		local earlier = redis.call('PTTL', KEYS[1]) > tonumber(life)
		redis.call('PEXPIRE', KEYS[1], life)
		local j = redis.pcall('HMGET', KEYS[1], 'id', 'sent', 'tick', 'primary', 'keys') or {}
		local whole = j[1] and #j[1] == 16 and string.match(j[2] or '', '^%d+$') and string.match(j[3] or '', '^%d+$')
		if not whole or primary ~= '' and (j[4] or '') ~= '' and j[4] ~= primary then
			local id = mint(ARGV[1])
			redis.call('DEL', KEYS[1])
			redis.call('HSET', KEYS[1], 'id', id, 'sent', '0', 'tick', '0', 'primary', primary, 'keys', ARGV[2])
			redis.call('PEXPIRE', KEYS[1], life)
			return id, 0, 0, primary, 0
		end
		earlier = earlier or not j[4]
		if not j[4] or j[4] == '' and primary ~= '' then redis.call('HSET', KEYS[1], 'primary', primary) end
		if (j[5] or '') ~= ARGV[2] or earlier and ARGV[2] ~= '' then
			redis.call('HSET', KEYS[1], 'keys', ARGV[2], 'mixed', redis.call('TIME')[1])
		end
		return j[1], tonumber(j[2]), tonumber(j[3]), primary, earlier and 1 or 0`},
}

// newScript may use SHA-1 even under FIPS 140, since the hash is only the script's name.
func newScript(source string) (script *redis.Script) {
	fips140.WithoutEnforcement(func() { script = redis.NewScript(withHelpers(source)) })
	return script
}

func withHelpers(source string) string {
	for _, h := range slices.Backward(helpers) {
		if strings.Contains(source, h.name+"(") {
			source = "local function " + h.name + h.source + "\nend\n" + source
		}
	}
	return source
}

// Scripts about one entry. KEYS are its record, lease, guard and adopter. A lease is three tokens: the guard
// that it was granted under, its owner, and its own.
var (
	// claimScript takes the owner, the lease's life, the guard's, the head of the record that the owner found
	// wanting, whether to take the lease by force, and whether then to keep the record. It returns the lease
	// that stands, or nothing if the record has changed.
	claimScript = newScript(`
		local owner, force = ARGV[1], ARGV[5] == '1'
		local guard = trusted(KEYS[3], KEYS[4])
		if not force then
			local head = redis.pcall('GETRANGE', KEYS[1], 0, 19)
			if type(head) ~= 'string' then head = '' end
			if head ~= ARGV[4] then return '' end
			local held = text(KEYS[2])
			if #held == 48 and string.sub(held, 1, 16) == guard then return held end
		end
		local new = guard == ''
		if new then guard = issue(owner .. KEYS[2]) end
		local lease = guard .. owner .. mint(owner .. KEYS[2])
		redis.call('SET', KEYS[2], lease, 'PX', ARGV[2])
		if new then redis.call('SET', KEYS[3], guard) end
		extend(KEYS[3], ARGV[3])
		if force and ARGV[6] ~= '1' then redis.call('DEL', KEYS[1]) end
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
	// readScript takes the keys of a record, its guard and its adopter. It returns the record's life, the
	// record and the guard.
	readScript = newScript(`
		local record = text(KEYS[1])
		return {redis.call('PTTL', KEYS[1]), record, record == '' and '' or trusted(KEYS[2], KEYS[3])}`)

	// probeScript takes any key.
	probeScript = newScript(`return 0`)
)

// Scripts about one tag. KEYS are its token and adopter.
var (
	tokenScript = newScript(`return trusted(KEYS[1], KEYS[2])`)

	// joinScript takes a nonce and a life. It returns the token, which it keeps for at least that long.
	joinScript = newScript(`
		local token = trusted(KEYS[1], KEYS[2])
		if token == '' then
			token = issue(ARGV[1] .. KEYS[1])
			redis.call('SET', KEYS[1], token)
		end
		extend(KEYS[1], ARGV[2])
		return token`)
)

// adoptScript takes the key of an adopter.
var adoptScript = newScript(`return adopter(KEYS[1], identity())`)

// Scripts about the journal, which is their one key. Each takes a nonce and the type of keys first.
var (
	// positionScript returns what journal does. Given an earlier id and number, it adds the announcements since,
	// if the log has them all.
	positionScript = newScript(positionSource)
	positionSource = `
		local now = {journal()}
		if now[4] == '' and redis.acl_check_cmd then now[4] = '` + withheld + `' end
		local from = now[1] == ARGV[3] and tonumber(ARGV[4])
		if not from or now[2] - from > ` + strconv.Itoa(logLength) + ` then return now end
		for n = from + 1, now[2] do
			local head = string.format('%d ', n)
			local entry = redis.call('HGET', KEYS[1], string.format('log:%d', n % ` + strconv.Itoa(logLength) + `)) or ''
			if string.sub(entry, 1, #head) ~= head then return {now[1], now[2], now[3], now[4], now[5]} end
			now[#now + 1] = string.sub(entry, #head + 1)
		end
		return now`

	// announceScript takes the channel and a message, which it numbers, logs and publishes. A user with no right
	// to the channel only logs it. It returns 1 if records of another type of key may be valid. A Clear ends
	// that, once the other type has not been seen for a minute.
	announceScript = newScript(`
		local id = journal()
		local sent = redis.call('HINCRBY', KEYS[1], 'sent', 1)
		local entry = string.format('%d ', sent) .. ARGV[4]
		if #ARGV[4] <= ` + strconv.Itoa(maxLogged) + ` then
			redis.call('HSET', KEYS[1], string.format('log:%d', sent % ` + strconv.Itoa(logLength) + `), entry)
		end
		redis.pcall('PUBLISH', ARGV[3], id .. entry)
		local mixed = tonumber(redis.call('HGET', KEYS[1], 'mixed') or '0') or 1
		if mixed > 0 and string.sub(ARGV[4], 2, 2) == 'a' and tonumber(redis.call('TIME')[1]) - mixed > 60 then
			redis.call('HSET', KEYS[1], 'mixed', '0')
			return 0
		end
		return mixed > 0 and 1 or 0`)

	// stampScript takes the stripes of tags that are being invalidated.
	stampScript = newScript(`
		journal()
		local tick = string.format('%d', redis.call('HINCRBY', KEYS[1], 'tick', 1))
		for i = 3, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], tick) end
		return 0`)

	// sparedScript takes an earlier id and tick, and fields. It returns 1 if none was stamped since.
	sparedScript = newScript(`
		if journal() ~= ARGV[3] then return 0 end
		for i = 5, #ARGV do
			local stamp = tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or '0')
			if not stamp or stamp > tonumber(ARGV[4]) then return 0 end
		end
		return 1`)
)
