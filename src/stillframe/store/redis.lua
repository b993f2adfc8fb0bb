-- The operations of one shard. KEYS[1] is the prefix of all its keys, whose hash tag keeps them in one slot.
-- ARGV: the operation, its argument as MessagePack, and for a commit its id and then each body and explanation.
local prefix, operation, argument = KEYS[1], ARGV[1], cmsgpack.unpack(ARGV[2])

local function whole(number)
  return string.format('%.0f', number)
end

-- `unpack` is limited by Lua's stack.
local function call_in_parts(command, key, values)
  for first = 1, #values, 2000 do
    redis.call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

if operation == 'spans' then
  local found = {}
  for n, span in ipairs(argument) do
    local index, limit, low, high, offset = unpack(span)
    found[n] = redis.call(
      'ZRANGEBYSCORE', prefix .. 'i:' .. index, whole(low), whole(high), 'WITHSCORES', 'LIMIT', offset, limit)
  end
  return cmsgpack.pack(found)
end

if operation == 'names' then
  local found = {}
  for n, range in ipairs(argument) do
    local index, limit, first, stop = unpack(range)
    found[n] = redis.call('ZRANGEBYLEX', prefix .. 'i:' .. index, '[' .. first, '(' .. stop, 'LIMIT', 0, limit)
  end
  return cmsgpack.pack(found)
end

local batch = argument

-- The client sends a command again when its reply was lost.
local receipt = prefix .. 'done:' .. ARGV[3]
if redis.call('EXISTS', receipt) == 1 then
  return 1
end
for key, text in pairs(batch.expected) do
  if (redis.call('GET', prefix .. 'r:' .. key) or '') ~= text then
    return 0
  end
end

-- A server that is out of memory judges a whole script by its first write, and allows a delete.
if batch.frees_space then
  redis.call('DEL', receipt)
end
redis.call('SET', receipt, '', 'EX', 30)

for _, key in ipairs(batch.dropped_bodies) do
  redis.call('DEL', prefix .. 'b:' .. key, prefix .. 'x:' .. key)
end
for _, stray in ipairs(batch.strays) do
  if tonumber(redis.call('ZSCORE', prefix .. 'i:' .. stray[1], stray[3])) == stray[2] then
    redis.call('ZREM', prefix .. 'i:' .. stray[1], stray[3])
  end
end
for key, text in pairs(batch.records) do
  if text == '' then
    redis.call('DEL', prefix .. 'r:' .. key)
  else
    redis.call('SET', prefix .. 'r:' .. key, text)
  end
end
for n, key in ipairs(batch.bodies) do
  redis.call('SET', prefix .. 'b:' .. key, ARGV[2 + 2 * n])
  if ARGV[3 + 2 * n] == '' then
    redis.call('DEL', prefix .. 'x:' .. key)
  else
    redis.call('SET', prefix .. 'x:' .. key, ARGV[3 + 2 * n])
  end
end
for index, members in pairs(batch.unranked) do
  call_in_parts('ZREM', prefix .. 'i:' .. index, members)
end
for index, scored in pairs(batch.ranked) do
  call_in_parts('ZADD', prefix .. 'i:' .. index, scored)
end
for index, summary in pairs(batch.heads) do
  local first = redis.call('ZRANGE', prefix .. 'i:' .. index, 0, 0, 'WITHSCORES')
  if first[2] then
    redis.call('ZADD', prefix .. 'i:' .. summary, first[2], index)
  else
    redis.call('ZREM', prefix .. 'i:' .. summary, index)
  end
end
for group, changes in pairs(batch.counts) do
  for name, amount in pairs(changes) do
    if redis.call('HINCRBY', prefix .. 'c:' .. group, name, whole(amount)) == 0 then
      redis.call('HDEL', prefix .. 'c:' .. group, name)
    end
  end
end
if batch.notices ~= '' then
  -- The change is made, so an account that may not publish must not turn it into an error.
  redis.pcall('PUBLISH', batch.channel, batch.notices)
end
return 1
