-- For wrk, on one thread. Each request has its own text, and each reply must be a completed task that echoes a
-- request which has not been answered yet.
local threads, open, sent = {}, {}, 0
good, bad = 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function request()
  sent = sent + 1
  open[tostring(sent)] = true
  local message = '{"messageId":"m' .. sent .. '","role":"ROLE_USER","parts":[{"text":"hello ' .. sent .. '"}]}'
  local body = '{"jsonrpc":"2.0","id":' .. sent .. ',"method":"SendMessage","params":{"message":' .. message .. '}}'
  return wrk.format("POST", "/", { ["Content-Type"] = "application/json", ["A2A-Version"] = "1.0" }, body)
end

function response(status, headers, body)
  local number = body:match('"echo: hello (%d+)"')
  if status == 200 and number and open[number] and body:find('"TASK_STATE_COMPLETED"', 1, true) then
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
