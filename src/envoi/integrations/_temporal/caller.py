"""The workflow's side of the adapter."""

import json
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

# Running workflows answer to these names and shapes for as long as they live, so they are a stored format.
OUTPUT_QUERY = "envoi_news"
ANSWER_SIGNAL = "envoi_answer"

MAX_PAYLOAD_BYTES = 1024 * 1024  # Temporal takes 2 MB in a payload, and ends a workflow whose message passes 4 MB.
_MAX_PAGE_ITEMS = 500


@dataclass
class Request:
    """A message to the agent: the workflow's argument, and the answer to each of its questions.

    Attributes:
        text: The message's text.
        data: The value of its data part, or None.
        files: Its file parts, as ProtoJSON.
        metadata: The request's metadata, as in `ctx.metadata`.
        task_id: The id of the task that the workflow runs for.
        context_id: The id of that task's context.
        caller_id: Who sent the message. It is empty for an anonymous caller.
    """

    text: str = ""
    data: Any = None
    files: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    task_id: str = ""
    context_id: str = ""
    caller_id: str = ""


class Caller:
    """Inside a workflow, the way to speak to whoever called the agent. Make one, at the start of `run`.

    Each method takes up to 1 MiB of JSON. More raises Temporal's `ApplicationError`, which fails the workflow.
    """

    def __init__(self) -> None:
        self._run_id = workflow.info().original_execution_run_id  # A reset changes `run_id`, but not this.
        self._items: list[tuple[str, str]] = []  # Each has its kind, and its value as JSON.
        self._answers: dict[int, Request] = {}  # The key is the question's number among the items, from 1.
        workflow.set_query_handler(OUTPUT_QUERY, self._next_page)
        workflow.set_signal_handler(ANSWER_SIGNAL, self._receive_answer)

    def progress(self, text: str) -> None:
        """Send a progress note, which is no part of the task's output.

        Args:
            text: What the workflow is doing.
        """
        self._add("progress", str(text))

    def output(self, value: Any) -> None:
        """Add to the task's output.

        Args:
            value: A chunk of text, or any other JSON for a data artifact.

        Raises:
            ApplicationError: The value is not JSON.
        """
        self._add("output", value)

    async def ask(self, question: str) -> Request:
        """Ask the caller a question. The task waits for input until the caller has answered.

        Args:
            question: What to ask.

        Returns:
            The message that answers it.
        """
        self._add("question", str(question))
        number = len(self._items)
        await workflow.wait_condition(lambda: number in self._answers)
        return self._answers[number]

    def _add(self, kind: str, value: Any) -> None:
        # Any other exception than an ApplicationError would have Temporal retry this step for ever.
        try:
            encoded = json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ApplicationError(f"Output must be text or JSON: {error}", non_retryable=True) from None
        if len(encoded) > MAX_PAYLOAD_BYTES:
            problem = f"One piece of {kind} may have {MAX_PAYLOAD_BYTES} bytes as JSON"
            raise ApplicationError(problem, non_retryable=True)
        self._items.append((kind, encoded))

    def _next_page(self, run_id: str, seen: int) -> dict[str, Any]:
        """Answer the query with the items after the first `seen`, as many as fit into a payload."""
        if run_id != self._run_id:  # The bridge has counted the items of another run, or none yet.
            seen = 0
        page = []
        size = 0
        for kind, encoded in self._items[seen : seen + _MAX_PAGE_ITEMS]:
            size += len(encoded)
            if size > MAX_PAYLOAD_BYTES:
                break
            page.append((kind, json.loads(encoded)))
        return {"run": self._run_id, "seen": seen, "said": page}

    def _receive_answer(self, run_id: str, number: int, answer: Request) -> None:
        """Handle the signal. Only the first answer counts, since a rerun of the turn sends it again."""
        if run_id == self._run_id:
            self._answers.setdefault(number, answer)
