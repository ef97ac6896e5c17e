"""An agent: its handler and skills, its card and hooks, and how its turns are treated."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, get_args, overload
from weakref import WeakValueDictionary

from msgspec.structs import replace

from .._protocol.annotations import summary_of
from .._protocol.cards import AgentCard, AgentExtension, AgentSkill
from .._settings import as_list
from .card import as_servable, completed_card
from .context import Context
from .errors import MisuseError
from .executor import AgentExecutor, TaskUpdater
from .functions import FunctionExecutor, Handler, check_handler, is_generator_function
from .lifespans import Lifespan, as_lifespan
from .skills import Skill, checked_scopes
from .threads import result_of

H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Callable[..., Any])

WhenBusy = Literal["parallel", "queue", "reject", "interrupt"]

# The newest agent of each name. A process that cancels a task finds the agents of its children here.
AGENTS_BY_NAME: "WeakValueDictionary[str, Agent]" = WeakValueDictionary()


class Agent:
    """An agent that can be served: its handler and skills, its card, and its hooks.

    Make one of a function with `@envoi.agent`, of an `AgentExecutor`, or of nothing but typed skills (see `skill`).
    Give it to a `Server` to serve it, or to a `Client` to call it in this process.

    Args:
        executor: Runs each turn of a task that has no typed skill. An agent with such skills needs none.
        card: Describes the agent. It is required, but only its `name` is: what is left out is filled in.
        extended_card: A fuller card, for the GetExtendedAgentCard operation.
        retries: How often a turn may run again after its process died. A rerun repeats side effects, except those of
            recorded steps. With durable calls it counts the crashes since the last record.
        direct_replies: Answer with a bare message, and leave no task, when a task's first update is a reply.
        when_busy: What a new task does while another of its context, by the same caller, has a turn: run in "parallel",
            "queue" behind it, be refused ("reject"), or cancel it ("interrupt").
        inbox: Accept messages to a task while it runs. See `Context.inbox`.

    Attributes:
        card: A copy of the given card, with its defaults and the typed skills filled in.
        extended_card: The same for the extended card, or None.

    Raises:
        TypeError: `card` is no AgentCard, or `executor` is no AgentExecutor with async methods.
        ValueError: A card is not valid, or `retries` or `when_busy` has no such value.
    """

    _has_own_skills = True  # A RemoteAgent has none: it leaves its skills to the agent behind it.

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
        self.extended_card = extended_card
        if extended_card is not None:
            self.extended_card = completed_card(extended_card, "extended_card", has_extended)
        self.retries = retries
        self.direct_replies = direct_replies
        self.when_busy = when_busy
        self.inbox = inbox
        self._executor = executor
        self._skills: dict[str, Skill] = {}
        self._lifespan: Lifespan | None = None
        self._before_task_hooks: list[Handler] = []
        self._cancel_hooks: list[Handler] = []
        AGENTS_BY_NAME[self.card.name] = self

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
        """Add a skill: a handler with typed parameters, which callers pick by its id.

        Use it as a decorator, with or without arguments. The function's name, docstring and signature become an entry
        on the card and the checks on each message. It may be async or plain, and a function or a generator. It gets the
        `Context` if it has a parameter of that type, or one called `ctx` with no type.

        Args:
            function: The handler, when the decorator is used without parentheses.
            id: What callers name the skill by. By default it is the function's name.
            name: A name for people to read. By default it is the id.
            description: What the skill does. By default it is the first paragraph of the docstring.
            tags: Keywords for the card. By default the id is the only one.
            examples: Sample requests for the card.
            scopes: What a caller must have in `Caller.scopes`, all of them.

        Returns:
            The function unchanged, so that you can still call it yourself.

        Raises:
            TypeError: The function has no name, or a parameter or a return type that has no JSON Schema.
            ValueError: The agent has a skill with this id already, or a scope is not one word of printable ASCII.

        Example:
            ```python
            import asyncio

            import envoi

            calculator = envoi.Agent(card=envoi.AgentCard(name="Calculator"))


            @calculator.skill
            def add(a: int, b: int) -> int:
                '''Adds two numbers.'''
                return a + b


            async def main():
                async with envoi.Client(calculator) as client:
                    reply = await client.send({"a": 2, "b": 3}, skill="add")
                    print(reply.parse(int))  # prints: 5


            asyncio.run(main())
            ```
        """

        def decorate(function: F) -> F:
            skill_id = id or getattr(function, "__name__", "")
            if not callable(function) or not skill_id or skill_id == "<lambda>":
                raise TypeError("A skill is a function with a name. To give it another, write skill(id=...).")
            if not self._has_own_skills:
                raise TypeError("A RemoteAgent has the remote agent's skills. Give yours to an Agent that calls it.")
            if skill_id in self._skills:
                raise ValueError(f"The agent {self.card.name!r} has a skill {skill_id!r} already")
            declared = AgentSkill(
                id=skill_id,
                name=name or "",
                description=description or "",
                tags=as_list(tags),
                examples=as_list(examples),
            )
            skill = Skill(function, declared, checked_scopes(as_list(scopes)))
            self._skills[skill_id] = skill
            for card in self._cards():
                skill.add_to(card, has_handler=self._executor is not None)
            return function

        return decorate if function is None else decorate(function)

    def lifespan(self, function: F) -> F:
        """Set what opens and closes the agent's resources, such as a pool of connections. Use it as a decorator.

        Each server runs the function up to its `yield` before the first turn, and the rest after the last. Handlers get
        what it has yielded as `ctx.resources`. An error before the `yield` stops the server's start.

        Args:
            function: A generator without arguments, async or plain, that yields once. A plain one runs in a thread.

        Returns:
            The function unchanged.

        Raises:
            TypeError: The function needs arguments, or is no generator.
            ValueError: The agent has a lifespan already.

        Example:
            ```python
            import asyncio

            import envoi


            @envoi.agent
            async def prices(ctx: envoi.Context):
                return ctx.resources[ctx.text]


            @prices.lifespan
            async def resources():
                table = {"tea": "3.50"}  # Open a pool or a client here, with `async with`.
                yield table
                table.clear()


            async def main():
                async with envoi.Client(prices) as client:
                    print((await client.send("tea")).text)  # prints: 3.50


            asyncio.run(main())
            ```
        """
        if self._lifespan is not None:
            raise ValueError(f"The agent {self.card.name!r} has a lifespan already. Open all its resources in that.")
        self._lifespan = as_lifespan(function)
        return function

    def before_task(self, hook: H) -> H:
        """Add a hook that is called before a message becomes a task, and may refuse it. Use it as a decorator.

        Hooks run in order, after the skill's scopes and arguments have been checked. An `A2AError` that one raises is
        the caller's answer, and no task is made. A hook may read the Context and set the task's first `ctx.state`, but
        cannot make durable calls. It is not called for later messages to a task.

        Args:
            hook: An async or plain function of the `Context`.

        Returns:
            The hook unchanged.

        Raises:
            TypeError: The hook cannot be called with one argument, or is a generator.
        """
        check_handler(hook)
        if is_generator_function(hook):
            raise TypeError("A before_task hook cannot yield: there is no task yet")
        self._before_task_hooks.append(hook)
        return hook

    def on_cancel(self, hook: H) -> H:
        """Add a hook that cleans up after a caller has canceled a task. Use it as a decorator.

        The canceled state is committed first. Each hook then gets the server's `cleanup_timeout`, and one that fails or
        hangs does not keep the next from running. Hooks are called for a task that was waiting too.

        Args:
            hook: An async or plain function of the `Context`. It sees `ctx.state`, but cannot make durable calls.

        Returns:
            The hook unchanged.

        Raises:
            TypeError: The hook cannot be called with one argument, or is a generator.
        """
        check_handler(hook)
        if is_generator_function(hook):
            raise TypeError("A cancel hook cannot yield: its task is already canceled")
        self._cancel_hooks.append(hook)
        return hook

    async def _public_card(self) -> AgentCard:
        """The card to publish. It is async for the sake of a RemoteAgent, which has to fetch it."""
        return self.card

    def _cards(self) -> list[AgentCard]:
        """The card and, if there is one, the extended card."""
        return [self.card, self.extended_card] if self.extended_card else [self.card]

    def _skill_ids(self) -> set[str]:
        """The ids of the skills on either card, whether or not they have a function."""
        return {skill.id for card in self._cards() for skill in card.skills}

    async def _execute(self, ctx: Context, updater: TaskUpdater) -> None:
        """Run one turn, with the task's typed skill or else with the executor. The engine calls this."""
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
        """The calls to make after a caller's cancel: the executor's `cancel`, and then the hooks.

        Each releases something of its own, so the engine makes each whatever became of the one before.
        """
        hooks = [partial(result_of, hook, ctx) for hook in self._cancel_hooks]
        if self._executor is None or ctx._turn.skill in self._skills:
            return list(hooks)
        return [partial(self._executor.cancel, ctx, updater), *hooks]


class AgentOptions(TypedDict, total=False):
    """The keyword arguments that the adapters for other frameworks pass on to `agent`. Each may be left out."""

    name: str | None
    """The agent's name, under which its tasks are stored too."""
    description: str | None
    """What the agent does, for the people and models that choose it."""
    version: str | None
    """The agent's own version, such as "1.0.0", which is the default."""
    skills: Sequence[AgentSkill]
    """The skills to list on the card. By default there is one, which stands for the whole agent."""
    input_modes: Sequence[str]
    """The media types that the agent takes. By default it takes any."""
    output_modes: Sequence[str]
    """The media types that the card says it gives. By default that is any."""
    extensions: Sequence[AgentExtension]
    """The protocol extensions to declare on the card."""
    card: AgentCard | None
    """A card to start from. The keys above override its fields."""
    extended_card: AgentCard | None
    """A fuller card, for the GetExtendedAgentCard operation."""
    direct_replies: bool
    """Answer with a bare message, and leave no task, when a task's first update is a reply."""
    when_busy: WhenBusy
    """What a new task does while another of its context has a turn: "parallel", "queue", "reject" or "interrupt"."""
    inbox: bool
    """Accept messages to a task while it runs. See `Context.inbox`."""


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
    """Make an Agent of a function or generator, async or plain. Use it as a decorator, with or without arguments.

    The function is called with a `Context` for each turn of a task. Text that it yields or returns is streamed as one
    artifact, and data and files become artifacts of their own. It may also give an `Artifact`, a `TaskStatus` or a
    `Message`. The task completes when the function ends, and fails if it raises. A plain function runs in a thread of
    its own.

    Each field of the card comes from its argument here, else from `card`, else from the function.

    Args:
        handler: The function, when the decorator is used without parentheses.
        name: The agent's name, under which its tasks are stored too. By default it is the function's.
        description: What the agent does. By default it is the first paragraph of the function's docstring.
        version: The agent's own version. By default it is "1.0.0".
        skills: The skills to list on the card, all of which this function handles. By default there is one, which
            stands for the whole agent. For a skill with a function of its own, see `Agent.skill`.
        input_modes: The media types that the agent takes. A part of another type is refused. By default it takes any.
        output_modes: The media types that the card says it gives. By default that is any.
        extensions: The protocol extensions to declare on the card.
        card: A card to start from. It is copied.
        extended_card: A fuller card, for the GetExtendedAgentCard operation.
        retries: How often a turn may run again after its process died. A rerun repeats side effects, except those of
            recorded steps. With durable calls it counts the crashes since the last record.
        direct_replies: Answer with a bare message, and leave no task, when a task's first update is a reply.
        when_busy: What a new task does while another of its context, by the same caller, has a turn: run in "parallel",
            "queue" behind it, be refused ("reject"), or cancel it ("interrupt").
        inbox: Accept messages to a task while it runs. See `Context.inbox`.

    Returns:
        The Agent or, without a `handler`, a decorator that makes it.

    Raises:
        TypeError: The function cannot be called with one argument.
        ValueError: A card is not valid, or `retries` or `when_busy` has no such value.

    Example:
        ```python
        import asyncio

        import envoi


        @envoi.agent(name="Greeter", description="Greets whoever writes.")
        async def greeter(ctx: envoi.Context):
            yield "Hello, "
            yield ctx.text


        async def main():
            async with envoi.Client(greeter) as client:
                reply = await client.send("world")
                print(reply.text)  # prints: Hello, world


        asyncio.run(main())
        ```
    """

    def decorate(function: Handler) -> Agent:
        executor = FunctionExecutor(function)
        merged = as_servable(card) if card is not None else AgentCard()
        merged.name = name or merged.name or getattr(function, "__name__", type(function).__name__)
        merged.description = description or merged.description or _docstring_summary(function)
        merged.version = version or merged.version
        merged.skills = list(skills) or merged.skills
        merged.default_input_modes = as_list(input_modes) or merged.default_input_modes
        merged.default_output_modes = as_list(output_modes) or merged.default_output_modes
        if extensions:
            merged.capabilities = replace(merged.capabilities, extensions=list(extensions))
        return Agent(
            executor,
            merged,
            extended_card=extended_card,
            retries=retries,
            direct_replies=direct_replies,
            when_busy=when_busy,
            inbox=inbox,
        )

    return decorate if handler is None else decorate(handler)


def _check_executor(executor: object) -> None:
    """Raise TypeError, saying what to write instead, unless it is an AgentExecutor whose methods are async."""
    if not isinstance(executor, AgentExecutor):
        raise TypeError("Agent takes an instance of an AgentExecutor. For a function, use @envoi.agent.")
    for method in (executor.execute, executor.cancel):
        if is_generator_function(method):
            raise TypeError(f"{method.__qualname__} must call its updater. To yield, use @envoi.agent.")
        if not (inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(inspect.unwrap(method))):
            raise TypeError(f"{method.__qualname__} must be async. For a plain function, use @envoi.agent.")


def _docstring_summary(function: Handler) -> str:
    """The first paragraph of a function's docstring. Any other callable has none of its own."""
    return summary_of(inspect.getdoc(function) or "") if inspect.isroutine(function) else ""
