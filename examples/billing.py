"""Three typed skills on a pool of PostgreSQL connections, two of them with scopes. Its tests are in test_billing.py.

DATABASE_URL=postgresql:///shop CLERK_TOKEN=c GUEST_TOKEN=g envoi serve examples/billing.py:server
envoi send 127.0.0.1:8000 --bearer c --skill charge order=A-17 amount=250
envoi send 127.0.0.1:8000 --bearer c --skill refund order=A-17 amount=12.50 reason=damaged
envoi send 127.0.0.1:8000 --bearer g --skill balance A-17
"""

import dataclasses
import os
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import asyncpg

import envoi

Order = Annotated[str, "The order's number, such as A-17."]
Amount = Annotated[Decimal, "In euros."]


@dataclasses.dataclass
class Receipt:
    order: str
    balance: Decimal


class Ledger:
    def __init__(self, pool: asyncpg.Pool):
        self._pool = pool

    async def book(self, key: str, order: str, amount: Decimal, note: str) -> None:
        """A key books once, even if its step runs again after a crash or in an operator's retry."""
        statement = "INSERT INTO bookings VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
        await self._pool.execute(statement, key, order, amount, note)

    async def balance(self, order: str) -> Decimal:
        return await self._pool.fetchval("SELECT coalesce(sum(amount), 0) FROM bookings WHERE order_id = $1", order)


billing = envoi.Agent(card=envoi.AgentCard(name="Billing", description="Charges and refunds orders."), retries=3)


@billing.lifespan
async def ledger():
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool:
        columns = "key text PRIMARY KEY, order_id text, amount numeric, note text"
        await pool.execute(f"CREATE TABLE IF NOT EXISTS bookings ({columns})")
        yield Ledger(pool)


@billing.skill
async def balance(ctx: envoi.Context, order: Order) -> Receipt:
    """Tells what has been paid for an order."""
    return Receipt(order, await ctx.resources.balance(order))


@billing.skill(scopes=["charges"])
async def charge(ctx: envoi.Context, order: Order, amount: Amount) -> Receipt:
    """Books a payment."""
    if amount <= 0:
        raise envoi.InvalidParamsError("The amount must be above 0")
    key = await ctx.step("key", lambda: str(uuid.uuid4()))
    await ctx.step("book", ctx.resources.book, key, order, amount, "payment")
    return await balance(ctx, order)


@billing.skill(scopes=["refunds"])
async def refund(
    ctx: envoi.Context, order: Order, amount: Amount, reason: Literal["damaged", "late", "other"] = "other"
) -> Receipt | envoi.TaskStatus:
    """Refunds a part of an order. Over 100 euros, it asks first."""
    if not 0 < amount <= await ctx.step("check", ctx.resources.balance, order):
        return envoi.TaskStatus.rejected("A refund must be above 0, and no more than was paid")
    if amount > 100 and not await ctx.ask(f"Really refund {amount} euros?", bool):
        return envoi.TaskStatus.rejected("Not confirmed")
    key = await ctx.step("key", lambda: str(uuid.uuid4()))
    await ctx.step("book", ctx.resources.book, key, order, -amount, reason)
    return await balance(ctx, order)


def caller_for(token: str) -> envoi.Caller | None:
    clerk = envoi.Caller(id="clerk", scopes=["charges", "refunds"])
    return {os.environ["CLERK_TOKEN"]: clerk, os.environ["GUEST_TOKEN"]: envoi.Caller(id="guest")}.get(token)


server = envoi.Server(billing, auth=envoi.auth.Bearer(caller_for))
