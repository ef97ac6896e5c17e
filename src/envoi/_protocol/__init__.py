"""The A2A 1.0 data model, its errors and the task state machine. Nothing here uses a network or a store.

A good order to read it in:

1. The protocol's types: `content`, `tasks`, `requests`, `cards`, `security` and `errors`.
2. Their JSON: `protojson` and `values`. `card_reading`, with the helpers in `walk`, reads cards of older versions.
3. How a task changes: `machine` and `events`. `ids_and_times` makes ids and timestamps.
4. From Python values to parts, and from parts to an answer's text: `conversion` and `answers`.
5. What Envoi adds to the protocol: `skills`, `questions`, `drafts` and `files`.
6. Python types and JSON Schemas: `annotations`, `typed`, `schema_writing` and `schema_reading`.
"""
