-- For wrk, on one thread. Each request has its own text, and each reply must be a completed task that echoes a
-- request which has not been answered yet. The arguments are the protocol's version, a seed and perhaps "keyed".
local spellings = {
  ["1.0"] = { method = "SendMessage", role = "ROLE_USER", kind = "", completed = '"TASK_STATE_COMPLETED"' },
  ["0.3"] = { method = "message/send", role = "user", kind = '"kind":"text",', completed = '"completed"' },
}
local threads, open, sent = {}, {}, 0
local spelling, headers, keyed
good, bad = 0, 0

function init(args)
  spelling, keyed = spellings[args[1]], args[3] == "keyed"
  math.randomseed(tonumber(args[2]))
  headers = { ["Content-Type"] = "application/json", ["A2A-Version"] = args[1], ["X-API-Key"] = "bench-key" }
end

function setup(thread)
  table.insert(threads, thread)
end

-- A version 4 UUID, which is what most clients choose as a key.
local function random_key()
  local function bits(count) return math.random(0, 2 ^ count - 1) end
  return string.format("%04x%04x-%04x-4%03x-%04x-%06x%06x",
    bits(16), bits(16), bits(16), bits(12), 0x8000 + bits(14), bits(24), bits(24))
end

function request()
  sent = sent + 1
  headers["Idempotency-Key"] = keyed and random_key() or nil
  open[tostring(sent)] = true
  local part = '{' .. spelling.kind .. '"text":"hello ' .. sent .. '"}'
  local params = '{"message":{"messageId":"m' .. sent .. '","role":"' .. spelling.role .. '","parts":[' .. part .. ']}}'
  local body = '{"jsonrpc":"2.0","id":' .. sent .. ',"method":"' .. spelling.method .. '","params":' .. params .. '}'
  return wrk.format("POST", "/", headers, body)
end

function response(status, _, body)
  local number = body:match('"echo: hello (%d+)"')
  if status == 200 and number and open[number] and body:find(spelling.completed, 1, true) then
    open[number] = nil
    good = good + 1
  else
    bad = bad + 1
  end
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format('{"good": %d, "bad": %d, "seconds": %f, "p99_ms": %f}\n',
    threads[1]:get("good"), threads[1]:get("bad") + e.connect + e.read + e.write + e.timeout,
    summary.duration / 1e6, latency:percentile(99) / 1000))
end
