"""Handlers that call other agents. There are two ways to do that, and both outlast a crash.

- `agent.RemoteAgent.delegate`, and a gateway, hand the rest of a turn to a remote task. `relay` mirrors that task.
- `ctx.call` gets another agent's reply and goes on. `children` implements it as a durable call.

Both record a `Link` to the remote task, by which a rerun rejoins it and the end of our task cancels it.
`file_forwarding` moves stored files both ways, and `caller_credentials` lets a request act for the task's caller.
"""
