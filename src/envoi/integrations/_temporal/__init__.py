"""The parts of the Temporal adapter: `caller.py` runs inside the workflow, and `bridge.py` in the agent's server.

A workflow cannot reach the server, so the server comes to it. The workflow's Caller keeps a list of all that it has
said, and the bridge polls that list by query and turns each item into an update of the task. The answer to a question
goes back as a signal. The bridge keeps its place in the list in `ctx.state`, and the workflow's id follows from the
task's, so after a crash any replica can rejoin the workflow.
"""
