"""The wire formats: bytes to protocol objects and back, for the server and the client alike. Nothing here does I/O.

The rest of Envoi knows only the types of A2A 1.0. This package hides the three bindings and the older versions:

- `operations` lists the protocol's operations, and `versions` decides which version a request is in.
- `binding` defines what a codec must do. `jsonrpc` and `rest` are the codecs of the two HTTP bindings, and `grpc`
  converts between ProtoJSON and protobuf.
- `legacy` rewrites the JSON of 0.3 and 0.1 to and from that of 1.0.
- `lenient` reads 1.0 as real peers write it, and `frameworks` shapes answers for clients that read only part of it.
- `framing` cuts a streamed response into documents, `error_details` encodes an error's details, and `webhook` reads and
  writes push notifications.

A new binding has three parts:

1. Its codecs go here. Its name goes into `operations` and `versions.BINDINGS`.
2. The server passes each decoded request to `Dispatcher.perform`: from a route in `_server/app.py` if the binding is
   HTTP, and otherwise from a listener such as `_server/grpc.py`. `_server/cards.py` puts its address on the card.
3. For a binding over HTTP, the client's `HttpEndpoint.__init__` must pick its codec, and `Router.http_interfaces` must
   know its name. Any other needs an `Endpoint` in `_client/endpoints`, which `Router._new_route` picks.

The tests call a version on a binding a dialect. Once the new one is among the `DIALECTS` in `tests/support.py`, all of
`tests/behaviour` runs on it. A `legacy.Dialect` is that for an older version. The stores' dialects are those of SQL,
and have nothing to do with either.
"""
