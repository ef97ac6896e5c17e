"""Answers in the shape that one framework's client reads.

These clients each read only a part of the protocol, and no one shape suits them all: ADK needs the whole text in the
last chunk, where LiteLLM and CrewAI would then show it twice. So a send is first checked for the marks of such a client
(`detection`). If it has them, a `codec` passes its answer through that client's entry in `profiles`. The task
itself is the same for everyone, and so is every other operation.
"""
