"""What `envoi admin` and the operator's view both do around an Admin's calls."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from .._protocol import protojson
from .._protocol.errors import A2AError
from .results import TaskSummary


async def first_page(tasks: AsyncGenerator[TaskSummary, None], size: int) -> tuple[list[TaskSummary], str | None]:
    """The first tasks of a list, and the cursor to go on from if it has more."""
    page: list[TaskSummary] = []
    async with contextlib.aclosing(tasks):
        while len(page) < size and (task := await anext(tasks, None)):
            page.append(task)
        return page, page[-1].cursor if await anext(tasks, None) else None


def typed_json(text: str, label: str) -> Any:
    """A value that an operator has typed, such as a signal's. `label` names it in the error."""
    try:
        return protojson.parse(protojson.screen_json(text.encode()))
    except A2AError as error:
        raise ValueError(f"{label} must be JSON, so text needs double quotes. {error.message}") from None
