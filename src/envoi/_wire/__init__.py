"""Bytes to protocol objects and back, one module per binding, for server and client alike. No I/O."""
