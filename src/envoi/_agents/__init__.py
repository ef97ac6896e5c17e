"""What authors write against, and the adapters that run their functions. It knows no store and no HTTP.

The public classes come first. Read them in this order:

- `agent.py`: `Agent` and the `agent` decorator. An agent is a card, an executor, typed skills and hooks.
- `context.py`: `Context`, which a handler is given. `sync.py` has its blocking twin, `ctx.sync`.
- `executor.py`: `AgentExecutor` and `TaskUpdater`, for an agent that is written as a class.
- `errors.py`: what a Context raises.

`Context` and `TaskUpdater` only check their arguments and pass each call on to a `TurnPort`. `port.py` describes that
interface, and `_engine/attempt.py` implements it. In the other direction, the engine runs a turn by calling
`Agent._execute`.

The rest turns an author's functions into something that can be served:

- `functions.py` runs a function or generator, and makes an update of whatever it yields or returns.
- `threads.py` runs plain, blocking code beside the event loop.
- `skills.py` publishes and calls a typed skill. `parameters.py` reads its signature, and `arguments.py` fills that from
  a message.
- `card.py` checks a card and fills in its defaults, and `lifespans.py` adapts a lifespan.
"""
