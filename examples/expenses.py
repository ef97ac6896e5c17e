"""An agent that takes a file, asks a question back, streams a report, returns data and survives a crash.

envoi serve examples/expenses.py:auditor
"""

import asyncio
import csv
import io
import re
from collections import defaultdict
from decimal import Decimal

import envoi
from envoi import Artifact, Part, TaskStatus

COLUMNS = ("who", "what", "amount")
AMOUNT = re.compile(r"-?\d+(\.\d{1,2})?")


@envoi.agent(name="Auditor", retries=2)  # a turn may run again if its process dies
async def auditor(ctx: envoi.Context):
    """Checks a CSV file of expenses against a spending limit."""
    if "rows" not in ctx.state:
        if not ctx.files or ctx.files[0].raw is None:
            yield TaskStatus.input_required(f"Please attach a CSV file with the columns {', '.join(COLUMNS)}.")
            return
        ctx.state["rows"] = read_expenses(ctx.files[0].raw)
        yield TaskStatus.input_required(f"I have read {len(ctx.state['rows'])} expenses. What is the limit for one?")
        return
    if not AMOUNT.fullmatch(ctx.text.strip()):
        yield TaskStatus.input_required("Please give the limit as a plain number, such as 100 or 99.50.")
        return

    limit, people = Decimal(ctx.text), defaultdict(list)
    for who, what, amount in ctx.state["rows"]:
        people[who].append((what, Decimal(amount)))
    yield TaskStatus.working("Adding up")
    findings, done = ctx.state.setdefault("findings", []), ctx.state.setdefault("done", [])
    for who, expenses in people.items():
        if who in done:
            continue
        over = [(what, amount) for what, amount in expenses if amount > limit]
        findings += [{"who": who, "what": what, "amount": f"{amount:.2f}"} for what, amount in over]
        verdict = "over the limit: " + ", ".join(what for what, _ in over) if over else "all within the limit"
        yield f"{who} spent {sum(amount for _, amount in expenses):.2f}; {verdict}.\n"
        done.append(who)
        await ctx.checkpoint()  # a rerun starts from here
        await asyncio.sleep(0.2)  # stands in for a slow model, so that the streaming can be seen
    yield Artifact(name="findings", parts=[Part(data={"over_limit": findings})])


def read_expenses(content: bytes) -> list[list[str]]:
    """An A2AError fails the task with a message that the caller sees."""
    try:
        lines = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        rows = [(lines.line_num, [cell.strip() for cell in row]) for row in lines if "".join(row).strip()]
    except (UnicodeDecodeError, csv.Error) as error:
        raise envoi.InvalidParamsError(f"Save the file as CSV in UTF-8 ({error}).") from None
    header = [name.lower() for name in rows[0][1]] if rows else []
    if not set(COLUMNS) <= set(header):
        raise envoi.InvalidParamsError(f"The first line must name the columns {', '.join(COLUMNS)}, with commas.")
    expenses = []
    for line, row in rows[1:]:
        cells = dict(zip(header, row, strict=False))
        if len(row) != len(header) or not (cells["who"] and cells["what"]) or not AMOUNT.fullmatch(cells["amount"]):
            raise envoi.InvalidParamsError(f"Line {line} needs a name, a purpose and an amount like 1234.50: {row}")
        expenses.append([cells[column] for column in COLUMNS])
    return expenses


server = envoi.Server(auditor, lease=2)  # a short lease, so that the demo need not wait long after its crash
