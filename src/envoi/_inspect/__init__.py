"""Looking at an agent from outside, for `envoi check` and the console.

`check.py` is the entry point. `card.py` finds the defects of a card and `probes.py` those in an agent's behaviour. The
client repairs many defects as it reads, so both look at the bytes that `tap.py` has recorded on the way.
"""
