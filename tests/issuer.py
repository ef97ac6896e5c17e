"""An OAuth server on a Peer. Its tokens are made with another library than the one that checks them."""

import base64
import time
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from peer import Answer


class Issuer:
    def __init__(self, peer):
        self.url = peer.url
        self.granted = []
        self.lifetime = 3600
        self.rotate()
        peer.answers_anything, peer.answers = True, [self._answer] * 1000

    def rotate(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.kid = str(id(self.key))

    def token(self, key=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "aud": ["agent"], "sub": "alice", "exp": time.time() + 60, "scope": "read write"}
        claims = {name: value for name, value in (claims | {"team": "a"} | changes).items() if value is not None}
        return jwt.encode(claims, None if algorithm == "none" else key or self.key, algorithm, {"kid": self.kid})

    async def _answer(self, request):
        if request.target == "/token":
            if request.headers["authorization"] != "Basic " + base64.b64encode(b"robot:p%3Aw").decode():
                return Answer({"error": "invalid_client"}, 401)
            self.granted.append(form := parse_qs(request.body.decode()))
            return Answer(
                {"access_token": self.token(sub="robot", scope=form["scope"][0]), "expires_in": self.lifetime}
            )
        if request.target == "/keys":
            public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return Answer({"keys": [{"kty": "future"}, public | {"kid": self.kid}]})
        return Answer({"issuer": self.url, "jwks_uri": f"{self.url}/keys", "token_endpoint": f"{self.url}/token"})
