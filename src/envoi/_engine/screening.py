"""What stands between a message and its task: the choice of a skill, its scopes and arguments, and the agent's hooks.

All of it comes before anything is written, so a refusal leaves no trace.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, NoReturn

from .._agents.arguments import arguments_in, files_among
from .._agents.context import Context
from .._agents.errors import MisuseError
from .._agents.port import Caller
from .._agents.threads import result_of
from .._protocol import skills
from .._protocol.content import Message, Part
from .._protocol.errors import InvalidParamsError, invalid_field, quoted
from .._protocol.ids_and_times import now
from .._protocol.protojson import deep_copy
from .._protocol.tasks import TERMINAL, Task, TaskState, TaskStatus
from .._stores.records import Owner
from .._stores.work import Work
from . import chat_history, other_tasks
from .aliases import head_named
from .branches import NoDurableCalls
from .call import RequestInfo, caller_of
from .checks import Checks
from .files import access
from .permissions import Permissions
from .records import first_head, stored_state, work_of
from .services import Services

_FIELD = f"message.metadata.{skills.SKILL_ID}"


class Screening:
    """Picks a message's skill, checks its scopes and arguments, and runs the `before_task` hooks.

    Ask `is_needed` or look for metadata first, since most agents and messages need none of this.
    """

    def __init__(self, services: Services, checks: Checks) -> None:
        agent = self._agent = services.agent
        self.is_needed = bool(agent._skills or agent._before_task_hooks)
        self._services = services
        self._checks = checks
        self._permissions = Permissions(agent, services.settings.schemes_for)
        self._ids = agent._skill_ids()

    async def first_message(self, message: Message, owner: Owner, call: RequestInfo, work: Work) -> list[str]:
        """Put the new task's skill and state into `work`. Returns the extensions that a hook has activated."""
        work.skill = self._named_in(message) or self._default()
        await self._permissions.check(work.skill, call)
        if skill := self._agent._skills.get(work.skill):
            self._checks.media_types(files_among(arguments_in(message, skill.signature)), "files")
        elif self._agent._executor is None:
            raise self._with_the_skills(f"The skill {quoted(work.skill)} has no function")
        if not self._agent._before_task_hooks:
            return []
        turn = _UnmadeTurn(self._services, message, owner, work)
        ctx = Context(turn)  # type: ignore[arg-type]
        try:
            with NoDurableCalls("a before_task hook"), self._services.resources.in_use():
                for hook in self._agent._before_task_hooks:
                    await result_of(hook, ctx)
        except SystemExit as error:  # One hook must not end the server.
            raise RuntimeError(f"A before_task hook raised {error!r}") from error
        work.state = stored_state(turn.state, self._services.settings.max_json_depth)
        return turn.activated

    async def later_message(self, message: Message, owner: Owner, call: RequestInfo) -> None:
        """Screen a message to a task that exists.

        A task keeps its skill, and each message needs that skill's scopes.
        """
        named = self._named_in(message)
        if not (named or self._permissions.guards_any):
            return
        head = await head_named(self._services.store, message.task_id, owner, call.version)
        record = None if head is None else await self._services.store.load(head.id)
        if record is None or record.head.state in TERMINAL:  # It will be refused, or be a first message.
            return
        own = work_of(record).skill
        if named not in ("", own) and (named in self._agent._skills or own in self._agent._skills):
            has = f"the skill {quoted(own)}" if own else "no skill"
            raise invalid_field(_FIELD, f"is {quoted(named)}, but task {record.head.id} has {has}. Start a new task.")
        for skill_id in dict.fromkeys([own, named]):
            await self._permissions.check(skill_id, call)

    def _named_in(self, message: Message) -> str:
        named = skills.skill_named_in(message)
        if isinstance(named, str) and named in self._ids:
            return named
        # Without typed skills or a word of the extension, the key may be one that a handler reads in its own way.
        is_meant = self._agent._skills or (skills.EXTENSION in message.extensions and self._agent._has_own_skills)
        if named is None or not is_meant:
            return ""
        raise self._with_the_skills(
            f"There is no skill {quoted(named)}" if isinstance(named, str) else "Expected a string"
        )

    def _default(self) -> str:
        if self._agent._executor is not None:
            return ""
        if len(self._agent._skills) > 1:
            raise self._with_the_skills("is required. Name a skill there, and put its arguments in a data part")
        return next(iter(self._agent._skills))

    def _with_the_skills(self, problem: str) -> InvalidParamsError:
        typed = self._agent._skills
        usable = [each.id for each in self._agent.card.skills if each.id in typed or self._agent._executor is not None]
        listed = [typed[each].in_words() if each in typed else each for each in usable]
        return invalid_field(_FIELD, f"{problem}. The skills are: {', '.join(listed)}")


class _UnmadeTurn:
    """The part of `TurnPort` that a Context needs before there is a task."""

    attempt = 1
    cancelled = False

    def __init__(self, services: Services, message: Message, owner: Owner, work: Work) -> None:
        self.loop = asyncio.get_running_loop()
        self.message = message
        self.request = work.request
        self.skill = work.skill
        self.tenant = owner.tenant
        self.resources = services.resources.value
        self.state: dict[str, Any] = {}
        self.activated: list[str] = []
        status = TaskStatus(state=TaskState.SUBMITTED)
        self.task = Task(id=message.task_id, context_id=message.context_id, status=status, history=[message])
        self._services = services
        self._head = first_head(self.task, owner, now(), holder=None, hidden=False)

    def caller(self) -> Caller:
        return caller_of(self.request, self._services.settings.vault)

    async def related_tasks(self) -> list[Task]:
        return await other_tasks.named(self._services.store, self._head, self.message.reference_task_ids)

    async def conversation(self, limit: int | None) -> list[Task]:
        return await other_tasks.earlier(self._services.journal, self._head, limit)

    async def messages(self, limit: int) -> list[Message]:
        earlier = chat_history.without_retried(await self.conversation(limit - 1), self.task)
        return chat_history.most_recent(earlier, [deep_copy(self.message)], limit)

    def read_file(self, part: Part, max_bytes: int | None, timeout: float | None) -> AsyncGenerator[bytes, None]:
        return access.read(self._services, self._head.caller, part, max_bytes, timeout)

    def __getattr__(self, name: str) -> NoReturn:
        raise MisuseError(
            "A before_task hook has no task yet, so it cannot make durable calls, checkpoint, delegate or save files."
        )
