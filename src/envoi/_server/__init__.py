"""Serving an agent over HTTP: the ASGI app, and running it."""
