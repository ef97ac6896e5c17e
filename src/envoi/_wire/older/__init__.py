"""A2A 0.3 and 0.1, as rewritings of parsed JSON to and from 1.0's. Nothing else in Envoi knows their shapes."""
