"""An agent: its handler and skills, its card and hooks, and how its turns are treated."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, get_args, overload
from weakref import WeakValueDictionary

from msgspec.structs import replace

from .._protocol.annotations import summary_of
from .._protocol.cards import AgentCard, AgentExtension, AgentSkill
from .card import as_servable, completed_card
from .context import Context
from .errors import MisuseError
from .executor import AgentExecutor, TaskUpdater
from .functions import FunctionExecutor, Handler, check_handler, yields
from .lifespans import Lifespan, as_lifespan
from .skills import Skill, checked_scopes
from .threads import result_of

H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Callable[..., Any])

WhenBusy = Literal["parallel", "queue", "reject", "interrupt"]

# The newest agent of each name. A process that cancels a task finds the agents of its children here.
BY_NAME: "WeakValueDictionary[str, Agent]" = WeakValueDictionary()


class Agent:
    """Something to serve.

    Args:
        executor: Runs each turn of a task that has no typed skill. An agent with such skills needs none.
        card: Describes the agent. Only `name` is needed; what is left out is filled in.
        extended_card: A fuller card, for the GetExtendedAgentCard operation.
        retries: How often a turn may run again after its process died. A rerun repeats side effects,
            except those of recorded steps. With durable calls it counts the crashes since the last record.
        direct_replies: Answer with a bare message, and leave no task, when a turn's first update is a reply.
        when_busy: What a new task does while another of its context, by the same caller, has a turn: run in
            "parallel", "queue" behind it, be refused ("reject"), or cancel it ("interrupt").
        inbox: Accept messages to a task while it runs. See `Context.inbox`.
    """

    _knows_its_skills = True  # A gateway leaves them to the agent behind it.

    def __init__(
        self,
        executor: AgentExecutor | None = None,
        card: AgentCard | None = None,
        *,
        extended_card: AgentCard | None = None,
        retries: int = 0,
        direct_replies: bool = False,
        when_busy: WhenBusy = "parallel",
        inbox: bool = False,
    ) -> None:
        if executor is not None:
            _check_executor(executor)
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be 0 or more, not {retries!r}")
        if when_busy not in get_args(WhenBusy):
            raise ValueError(f"when_busy must be one of {', '.join(map(repr, get_args(WhenBusy)))}, not {when_busy!r}")
        has_extended = extended_card is not None
        self.card = completed_card(card, "card", has_extended)
        self.extended_card = extended_card and completed_card(extended_card, "extended_card", has_extended)
        self.retries = retries
        self.direct_replies = direct_replies
        self.when_busy = when_busy
        self.inbox = inbox
        self._executor = executor
        self._skills: dict[str, Skill] = {}
        self._lifespan: Lifespan | None = None
        self._before_task_hooks: list[Handler] = []
        self._cancel_hooks: list[Handler] = []
        BY_NAME[self.card.name] = self

    def __repr__(self) -> str:
        return f"<envoi.Agent {self.card.name!r}>"

    @overload
    def skill(self, function: F, /) -> F: ...

    @overload
    def skill(
        self,
        /,
        *,
        id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        tags: Sequence[str] = (),
        examples: Sequence[str] = (),
        scopes: Sequence[str] = (),
    ) -> Callable[[F], F]: ...

    def skill(
        self,
        function: F | None = None,
        /,
        *,
        id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        tags: Sequence[str] = (),
        examples: Sequence[str] = (),
        scopes: Sequence[str] = (),
    ) -> F | Callable[[F], F]:
        """Decorator for a handler with typed parameters, which callers pick by its id. It is returned unchanged.

        It may take the Context too. A signature that has no JSON Schema raises TypeError.

        Args:
            id: By default the function's name.
            name: For people to read. By default the id.
            description: By default the first paragraph of the docstring.
            tags, examples: For the card.
            scopes: What a caller must have in `Caller.scopes`, all of them.
        """

        def decorate(function: F) -> F:
            skill_id = id or getattr(function, "__name__", "")
            if not callable(function) or not skill_id or skill_id == "<lambda>":
                raise TypeError("A skill is a function with a name. To give it another, write skill(id=...).")
            if not self._knows_its_skills:
                raise TypeError("A RemoteAgent has the remote agent's skills. Give yours to an Agent that calls it.")
            if skill_id in self._skills:
                raise ValueError(f"The agent {self.card.name!r} has a skill {skill_id!r} already")
            stated = AgentSkill(
                id=skill_id,
                name=name or "",
                description=description or "",
                tags=_listed(tags),
                examples=_listed(examples),
            )
            skill = self._skills[skill_id] = Skill(function, stated, checked_scopes(_listed(scopes)))
            for card in self._cards():
                skill.add_to(card, has_handler=self._executor is not None)
            return function

        return decorate if function is None else decorate(function)

    def lifespan(self, function: F) -> F:
        """Decorator for a generator without arguments, async or plain, that yields `ctx.resources` once.

        Each server runs it up to its `yield` before the first turn, and the rest after the last.
        """
        if self._lifespan is not None:
            raise ValueError(f"The agent {self.card.name!r} has a lifespan already. Open all its resources in that.")
        self._lifespan = as_lifespan(function)
        return function

    def before_task(self, hook: H) -> H:
        """Decorator for a function of the Context, called before a message becomes a task. An A2AError refuses that."""
        check_handler(hook)
        if yields(hook):
            raise TypeError("A before_task hook cannot yield: there is no task yet")
        self._before_task_hooks.append(hook)
        return hook

    def on_cancel(self, hook: H) -> H:
        """Decorator for a function of the Context, called after a caller cancels a task."""
        check_handler(hook)
        if yields(hook):
            raise TypeError("A cancel hook cannot yield: its task is already canceled")
        self._cancel_hooks.append(hook)
        return hook

    async def _public_card(self) -> AgentCard:
        return self.card

    def _cards(self) -> list[AgentCard]:
        return [self.card, self.extended_card] if self.extended_card else [self.card]

    def _skill_ids(self) -> set[str]:
        return {skill.id for card in self._cards() for skill in card.skills}

    async def _execute(self, ctx: Context, updater: TaskUpdater) -> None:
        skill_id = ctx._turn.skill
        if skill_id in self._skills:
            return await self._skills[skill_id].run(ctx, ctx._turn.first_message())
        if self._executor is None or (skill_id and skill_id not in self._skill_ids()):
            gone = f"the skill {skill_id}" if skill_id else "a handler of its own"
            raise MisuseError(f"The agent no longer has {gone}, which this task began with.")
        result: object = await self._executor.execute(ctx, updater)  # type: ignore[func-returns-value]
        if result is not None and not ctx._turn.ended:
            raise TypeError("execute returned a value, which nobody would see. Pass it to the updater.")

    def _after_cancel(self, ctx: Context, updater: TaskUpdater) -> list[Callable[[], Awaitable[None]]]:
        """Each releases something of its own, so the engine calls each whatever became of the one before."""
        hooks = [partial(result_of, hook, ctx) for hook in self._cancel_hooks]
        if self._executor is None or ctx._turn.skill in self._skills:
            return list(hooks)
        return [partial(self._executor.cancel, ctx, updater), *hooks]


class AgentOptions(TypedDict, total=False):
    """What the adapters for other frameworks pass on to `agent`, which describes it."""

    name: str | None
    description: str | None
    version: str | None
    skills: Sequence[AgentSkill]
    input_modes: Sequence[str]
    output_modes: Sequence[str]
    extensions: Sequence[AgentExtension]
    card: AgentCard | None
    extended_card: AgentCard | None
    direct_replies: bool
    when_busy: WhenBusy
    inbox: bool


@overload
def agent(handler: Handler, /) -> Agent: ...


@overload
def agent(
    *,
    name: str | None = None,
    description: str | None = None,
    version: str | None = None,
    skills: Sequence[AgentSkill] = (),
    input_modes: Sequence[str] = (),
    output_modes: Sequence[str] = (),
    extensions: Sequence[AgentExtension] = (),
    card: AgentCard | None = None,
    extended_card: AgentCard | None = None,
    retries: int = 0,
    direct_replies: bool = False,
    when_busy: WhenBusy = "parallel",
    inbox: bool = False,
) -> Callable[[Handler], Agent]: ...


def agent(
    handler: Handler | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    version: str | None = None,
    skills: Sequence[AgentSkill] = (),
    input_modes: Sequence[str] = (),
    output_modes: Sequence[str] = (),
    extensions: Sequence[AgentExtension] = (),
    card: AgentCard | None = None,
    extended_card: AgentCard | None = None,
    retries: int = 0,
    direct_replies: bool = False,
    when_busy: WhenBusy = "parallel",
    inbox: bool = False,
) -> Agent | Callable[[Handler], Agent]:
    """Make an Agent of a function or generator, async or plain.

    Each field of the card comes from its argument here, else from `card`, else from the function's name and
    docstring. The other arguments are those of `Agent`.
    """

    def decorate(function: Handler) -> Agent:
        executor = FunctionExecutor(function)
        own = as_servable(card) if card is not None else AgentCard()
        own.name = name or own.name or getattr(function, "__name__", type(function).__name__)
        own.description = description or own.description or _summary(function)
        own.version = version or own.version
        own.skills = list(skills) or own.skills
        own.default_input_modes = _listed(input_modes) or own.default_input_modes
        own.default_output_modes = _listed(output_modes) or own.default_output_modes
        if extensions:
            own.capabilities = replace(own.capabilities, extensions=list(extensions))
        return Agent(
            executor,
            own,
            extended_card=extended_card,
            retries=retries,
            direct_replies=direct_replies,
            when_busy=when_busy,
            inbox=inbox,
        )

    return decorate if handler is None else decorate(handler)


def _check_executor(executor: object) -> None:
    if not isinstance(executor, AgentExecutor):
        raise TypeError("Agent takes an instance of an AgentExecutor. For a function, use @envoi.agent.")
    for method in (executor.execute, executor.cancel):
        if yields(method):
            raise TypeError(f"{method.__qualname__} must call its updater. To yield, use @envoi.agent.")
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise TypeError(f"{method.__qualname__} must be async. For a plain function, use @envoi.agent.")


def _summary(function: Handler) -> str:
    return summary_of(inspect.getdoc(function) or "") if inspect.isroutine(function) else ""


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
