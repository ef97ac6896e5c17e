"""Calling agents. `client.Client` is the public class, and `sync` and `conversation` are thin layers on it.

Each call by the user is an `invocation.Invocation`, which may take many requests. A send goes this way:

1. `messages` turns the user's content into a message, and `files` uploads what does not fit into it.
2. The first call has `discovery` fetch the card, and `interfaces` rank the ways to reach the agent.
3. `follower.Follower` drives the call to its outcome: it sends, and then streams, subscribes again or polls.
4. For each request, `retries` decides on repeats and `router.Router` picks an interface. `interceptors` has the user's
   hooks, and with `origins` keeps credentials from addresses that the user has not named.
5. One of the `endpoints` encodes the request with a codec from `_wire`, and sends it over the `connection`, where
   `credentials` and `oauth` add the key or the token.
6. `reply.Reply` folds the events that come back into one answer.

`remote` builds on all this for handlers that call other agents.
"""
