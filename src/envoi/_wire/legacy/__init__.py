"""A2A 0.3 and 0.1, as rewritings of parsed JSON. Nothing else in Envoi knows their shapes.

To *upgrade* is to rewrite an older version's JSON as that of 1.0, and to *downgrade* is the reverse. A server upgrades
requests and downgrades results, and a client does the opposite.

`readers` upgrades, and `writers` downgrades, the objects that all operations share: tasks, messages, parts and webhook
configs. A `Dialect` puts them together for one version on one binding. All of these change the JSON in place.
"""
