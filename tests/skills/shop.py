"""An agent with skills, for the tests here. `envoi serve` can run it too."""

import dataclasses
import enum
from datetime import date
from decimal import Decimal
from typing import Annotated

import pydantic

import envoi
from envoi import Caller, Part

TOKENS = {"clerk": Caller(id="clerk", scopes=["refunds", "audits"]), "intern": Caller(id="clerk"), "guest": "guest"}


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(pydantic.BaseModel):
    street: str
    floor: int = pydantic.Field(0, ge=0)


@dataclasses.dataclass
class Line:
    sku: str
    quantity: int
    speed: Speed = Speed.SLOW


@dataclasses.dataclass
class Receipt:
    order: str
    amount: Decimal


def make(handler=None, **options):
    card = envoi.AgentCard(name="Shop", description="Sells things.", skills=options.pop("skills", []))
    shop = envoi.agent(card=card, **options)(handler) if handler else envoi.Agent(card=card, **options)

    @shop.skill
    async def quote(order: Annotated[str, "The order's number."], amount: Decimal, times: int = 1) -> Receipt:
        """Says what a refund would be."""
        return Receipt(order, amount * times)

    @shop.skill(scopes=["refunds"])
    async def refund(ctx: envoi.Context, order: str):
        """Refunds an order."""
        return f"{order}: {await ctx.ask('Why?')}"

    @shop.skill
    def ship(lines: list[Line], to: Address, on: date | None = None, is_gift: bool = False):
        """Sends a parcel."""
        yield repr((lines, to, on, is_gift))

    @shop.skill
    async def scan(page: Part, more: list[Part] = (), label: str = ""):
        """Reads files."""
        return label + " ".join(each.url or each.raw.decode() for each in [page, *more])

    return shop


shop = make()
