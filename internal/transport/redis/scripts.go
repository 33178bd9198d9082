package redis

import goredis "github.com/redis/go-redis/v9"

// Redis runs each script in one step. KEYS are the stream and the delay set, and ARGV[1] is the group.
// A script that both adds and removes adds first, so that an error between the two loses nothing.

const luaHelpers = `
local stream, delayed, group = KEYS[1], KEYS[2], ARGV[1]
local function map(list)
  local t = {}
  for i = 1, #list, 2 do t[list[i]] = list[i + 1] end
  return t
end
-- Returns a function that tells whether the group is yet to read an id.
local function unreadTest()
  local lastMs, lastN
  for _, g in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    g = map(g)
    if g.name == group then lastMs, lastN = string.match(g['last-delivered-id'], '(%d+)-(%d+)') end
  end
  return function(id)
    local ms, n = string.match(id, '(%d+)-(%d+)')
    return tonumber(ms) > tonumber(lastMs or 0) or ms == lastMs and tonumber(n) > tonumber(lastN)
  end
end
`

// promoteScript moves up to ARGV[4] members that are due at ARGV[2] to the stream, wrapped for
// the serializer ARGV[3]. It returns the score of the next.
var promoteScript = goredis.NewScript(luaHelpers + `
for _, member in ipairs(redis.call('ZRANGEBYSCORE', delayed, '-inf', ARGV[2], 'LIMIT', 0, ARGV[4])) do
  local value = member
  if ARGV[3] == '1' then value = 's:' .. #member .. ':"' .. member .. '";' elseif ARGV[3] == '4' then value = cjson.encode(member) end
  if redis.pcall('XADD', stream, '*', 'message', value).err then break end -- out of memory: reading will make room
  redis.call('ZREM', delayed, member)
end
return redis.call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2] or '0'`)

// settleScript is the fence: it acts only on entries that the consumer ARGV[2] holds, and returns the
// others. ARGV[3] is the action, ARGV[4] whether to delete, ARGV[5] a due time, and then come pairs of an id and a member.
var settleScript = goredis.NewScript(luaHelpers + `
local consumer, action, lost = ARGV[2], ARGV[3], {}
local delete, unread = ARGV[4] == '1' and #redis.call('XINFO', 'GROUPS', stream) == 1, unreadTest()
for i = 6, #ARGV, 2 do
  local id = ARGV[i]
  if #redis.call('XPENDING', stream, group, id, id, 1, consumer) == 0 then
    lost[#lost + 1] = id
  elseif action == 'refresh' then
    redis.call('XCLAIM', stream, group, consumer, 0, id, 'JUSTID')
  else
    if action == 'postpone' then redis.call('ZADD', delayed, ARGV[5], ARGV[i + 1]) end
    if action == 'release' then redis.call('XADD', stream, '*', 'message', ARGV[i + 1]) end
    redis.call('XACK', stream, group, id)
    if delete or unread(id) then redis.call('XDEL', stream, id) end
  end
end
return lost`)

// claimListedScript claims for the consumer ARGV[2] the entries that nobody else holds, given a redeliver_timeout of
// ARGV[3]. The further arguments are triples: an entry's id, or else a delayed member and the value that it has as an
// entry. The script returns the id of each entry. For a member that is gone, it returns an id that no entry has.
var claimListedScript = goredis.NewScript(luaHelpers + `
local consumer, ids, unread = ARGV[2], {}, unreadTest()
for i = 4, #ARGV, 3 do
  local id = ARGV[i]
  if id == '' and redis.call('ZSCORE', delayed, ARGV[i + 1]) then
    id = redis.call('XADD', stream, '*', 'message', ARGV[i + 2])
    redis.call('ZREM', delayed, ARGV[i + 1])
  elseif id == '' then
    id = '0-1'
  end
  local pending = redis.call('XPENDING', stream, group, id, id, 1)[1]
  local lease = pending and string.match(pending[2], '^msgctl%-(%d+)%-')
  if pending and pending[3] >= (lease and 2 * lease or tonumber(ARGV[3])) or not pending and unread(id) then
    redis.call('XCLAIM', stream, group, consumer, 0, id, 'FORCE', 'JUSTID')
  end
  ids[#ids + 1] = id
end
return ids`)

// roomScript trims the stream to ARGV[2] entries as far as every group is done with them, and returns the room that is left.
var roomScript = goredis.NewScript(luaHelpers + `
local limit = tonumber(ARGV[2])
if redis.call('XLEN', stream) + tonumber(ARGV[3]) > limit and redis.call('EXISTS', stream) == 1 then
  local keepMs, keepN
  for _, g in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    g = map(g)
    local pending = redis.call('XPENDING', stream, g.name)[2]
    local ms, n = string.match(pending or g['last-delivered-id'], '(%d+)-(%d+)')
    ms, n = tonumber(ms), tonumber(n) + (pending and 0 or 1)
    if not keepMs or ms < keepMs or ms == keepMs and n < keepN then keepMs, keepN = ms, n end
  end
  if keepMs then redis.call('XTRIM', stream, 'MINID', string.format('%.0f-%.0f', keepMs, keepN)) end
end
return limit - redis.call('XLEN', stream)`)

// leaveScript removes the consumer ARGV[2], unless it holds an entry, which would be forgotten with it.
var leaveScript = goredis.NewScript(luaHelpers + `
if #redis.call('XPENDING', stream, group, '-', '+', 1, ARGV[2]) == 0 then redis.call('XGROUP', 'DELCONSUMER', stream, group, ARGV[2]) end
return 0`)
