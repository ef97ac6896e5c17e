"""Serving an agent: the ASGI app, gRPC, and starting and stopping. The life of a task is `_engine`'s business.

`server.Server` is the public class. It checks the settings and puts the other parts together.

An HTTP request goes this way:

1. `app.App` routes it. The card, the health checks and large files have routes of their own: see `cards`, `health`,
   `uploads` and `downloads`.
2. For an operation, `guard.Guard` authenticates the caller, `bodies.BodyReader` reads the body, and a codec from
   `_wire` decodes it.
3. `dispatch.Dispatcher` gives it to the engine. The listener in `grpc` joins in here.
4. The codec encodes the result, which goes out whole or, through `sse`, as a stream. `errors` decides what a caller is
   told of an exception.

`lifecycle` starts and stops the engine. `Server.run` and `Server.start` also listen by themselves: `ports` binds the
sockets, `listener` and `http_protocol` adapt uvicorn, and `process` and `signals` look after the process.
"""
