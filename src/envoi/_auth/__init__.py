"""Authenticating callers, signing cards and encrypting stored secrets.

`schemes` has the base class and the schemes for fixed secrets. `jwt` checks tokens against the keys that `issuer`
fetches. `signing` signs and verifies cards, and `vault` encrypts. `keys` is the layer over joserfc.

Whatever needs cryptography needs the `auth` extra, and imports its libraries only when it is used.
"""
