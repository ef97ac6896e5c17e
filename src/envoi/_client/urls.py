"""Working on URLs whose path, query or password may be a secret."""

import httpx2


def redact_url(url: str) -> str:
    """Return a URL for a log or an error: without its password and its query, which may be credentials."""
    without_query, _, _ = url.partition("?")
    scheme, slashes, rest = without_query.rpartition("://")
    authority, slash, path = rest.partition("/")
    _, _, host = authority.rpartition("@")
    return scheme + slashes + host + slash + path


def append_to_url(url: httpx2.URL, path: bytes, query: bytes = b"") -> httpx2.URL:
    """Add an encoded path and query to a URL. Its own are kept byte for byte, since either may hold a token."""
    own_path, _, own_query = url.raw_path.partition(b"?")
    raw_path = own_path.rstrip(b"/") + path
    if queries := [each for each in (own_query, query) if each]:
        raw_path += b"?" + b"&".join(queries)
    return url.copy_with(raw_path=raw_path)
