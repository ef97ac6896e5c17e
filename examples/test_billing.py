"""The tests of billing.py, which need no database.

pytest examples/test_billing.py
"""

from decimal import Decimal

import pytest
from billing import Receipt, billing

import envoi
from envoi.testing import TestServer, replace_resources

pytestmark = pytest.mark.anyio

CALLERS = envoi.auth.Bearer({"clerk": envoi.Caller(id="clerk", scopes=["charges", "refunds"]), "guest": "guest"})


class FakeLedger:
    def __init__(self):
        self.amounts = [Decimal(250)]

    async def book(self, key, order, amount, note):
        self.amounts.append(amount)

    async def balance(self, order) -> Decimal:
        return sum(self.amounts)


@pytest.fixture
def ledger():
    with replace_resources(billing, FakeLedger()) as fake:
        yield fake


async def test_a_large_refund_is_booked_only_once_it_is_confirmed(ledger):
    async with TestServer(billing, auth=CALLERS, client_options={"token": "clerk"}) as server:
        asked = await server.send({"order": "A-17", "amount": "120.50"}, skill="refund")
        assert (asked.text, ledger.amounts) == ("Really refund 120.50 euros?", [250])
        assert (await server.send("yes")).parse(Receipt) == Receipt("A-17", Decimal("129.50"))


async def test_a_guest_may_look_but_not_charge(ledger):
    async with TestServer(billing, auth=CALLERS, client_options={"token": "guest"}) as server:
        assert (await server.send("A-17", skill="balance")).parse(Receipt).balance == 250
        with pytest.raises(envoi.HTTPError, match="needs the scopes charges"):
            await server.send({"order": "A-17", "amount": 1}, skill="charge")
