"""`ctx.ask`: showing a question, and reading its answer as a type.

A question is known by what it says, so one that a replay words differently has no record and is asked afresh. What is
recorded is where the answer is in the history. It is read again in each replay.
"""

import enum
import math
import typing
from collections.abc import Coroutine
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from ..._agents.errors import MisuseError
from ..._protocol import questions
from ..._protocol.content import Message, Part, Role, data_in
from ..._protocol.conversion import Content, as_message
from ..._protocol.errors import A2AError
from ..._protocol.protojson import deep_copy, encode, screen_json, validated
from ..._stores.work import NO_MESSAGE
from ..records import message_in
from . import digests
from .dispatch import Call, Wait
from .records import Deadline, Failure
from .run import Outcome, Run
from .steps import checked_shape

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_LONGEST_PROBLEM = 300


def ask(run: Run, content: Content | Message, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]:
    """See `Context.ask`."""
    form = Form(annotation)
    question = validated(as_message(content), "The question", run.attempt.services.settings.max_json_depth)
    if not question.parts:
        raise ValueError("ctx.ask() needs a question")
    question.metadata = {**(question.metadata or {}), questions.SCHEMA: form.schema}
    name = digests.of_values(question.parts)
    call = run.open("ask", name)

    def answer_at(at: int) -> Any:
        return form.read(Message(role=Role.USER) if at == NO_MESSAGE else deep_copy(message_in(run.attempt.task, at)))

    async def work(call: Call) -> Outcome:
        deadline, stored, shown = _deadline_for_answer(run, call, timeout), run.stored, question
        if stored.question == call.record.number and stored.answer is not None:
            try:
                answer_at(stored.answer)
            except ValueError as error:
                why = f"That answer does not fit. {str(error)[:_LONGEST_PROBLEM]}"
                shown = replace(question, parts=[Part(text=why), *question.parts])
            else:
                await run.wait(call, Wait(is_answered=True))
                return encode(stored.answer)
        await run.wait(call, Wait(deadline=deadline, question=shown))
        return Failure("timeout", "The question was not answered in time")

    async def perform() -> Any:
        nonlocal call
        while True:
            try:
                at = msgspec.json.decode(await run.perform(call, work), type=int)
            finally:
                run.withdraw_question(call)
            try:
                return answer_at(at)
            except ValueError:  # A deploy has changed the type, which makes it another question.
                call = run.open("ask", f"{name}-again")

    return perform()


def _deadline_for_answer(run: Run, call: Call, timeout: float | None) -> int | None:
    """When the question times out, if it does.

    `Run.pause` records it, so that a crash before the question is shown does not use up its time.
    """
    if not call.record.progress:
        run.note(call, Deadline(None))
    return msgspec.json.decode(call.record.progress, type=Deadline).deadline or run.deadline_in(timeout)


class Form:
    """What a question takes for an answer. There is no I/O here."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._shape = checked_shape("ask", "", lambda: Any if annotation is Message else annotation)
        try:
            self.schema = self._shape.schema()
        except TypeError as error:
            raise MisuseError(f"ctx.ask() has a type that has no JSON Schema ({error}). Give it another.") from None
        self._choices = _choices_of(annotation)
        if self._choices:  # msgspec sorts a Literal's, but the author's order is the one to show.
            self.schema["enum"] = [value for value, _ in self._choices]

    def read(self, answer: Message) -> Any:
        """The answer as the type. It raises ValueError, with a text for whoever answered."""
        if self._annotation is Message:
            return answer
        has_data = any(part.kind == "data" for part in answer.parts)
        candidates = _readings_of_data(data_in(answer.parts)) if has_data else []
        if any(part.text is not None for part in answer.parts):
            candidates += self._readings_of_text(answer.text)
        problem = "It has neither text nor data"
        for number, document in enumerate(candidates):
            try:
                return _finite(self._shape.read(document, lax=True))
            except ValueError as error:
                problem = problem if number else str(error)
        raise ValueError(self._advice() or f"{problem}.")

    def _readings_of_text(self, text: str) -> list[bytes]:
        word = text.strip().lower()
        exact = [value for value, _ in self._choices if str(value) == text.strip()]
        if chosen := exact or [value for value, name in self._choices if word in (str(value).lower(), name.lower())]:
            return [encode(chosen[0])]
        if self._annotation is str:
            return [encode(text)]
        readings = [encode(text.strip())]
        if word.rstrip(".!") in _YES_OR_NO:
            readings.append(encode(_YES_OR_NO[word.rstrip(".!")]))
        elif word.startswith(("{", "[")):
            try:
                readings.insert(0, screen_json(text.encode()))
            except A2AError as error:
                raise ValueError(error.message) from None
        return readings

    def _advice(self) -> str:
        """How to answer, for the simple types. There that is more use than what a decoder has to say."""
        if self._choices:
            return f"Choose one of: {', '.join(map(str, self.schema['enum']))}."
        advice = {bool: "yes or no", int: "a whole number", float: "a number", Decimal: "a number", str: "text"}
        return f"Answer with {advice[self._annotation]}." if self._annotation in advice else ""


def _choices_of(annotation: Any) -> list[tuple[Any, str]]:
    """Each value of an enum or a Literal, with a name that may be typed in its place."""
    if isinstance(annotation, enum.EnumType):
        members: list[Any] = list(annotation)
        return [(each.value, each.name) for each in members]
    if typing.get_origin(annotation) is typing.Literal:
        return [(each, str(each)) for each in typing.get_args(annotation)]
    return []


def _readings_of_data(data: Any) -> list[bytes]:
    """The JSON documents that a data part may mean.

    Before A2A 1.0 a data part had to be an object, so a lone value comes as its only field.
    """
    is_wrapped = isinstance(data, dict) and list(data) == ["value"]
    return [encode(data), encode(data["value"])] if is_wrapped else [encode(data)]


def _finite(value: Any) -> Any:
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        raise ValueError("It is not a finite number")
    return value
