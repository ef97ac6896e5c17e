"""What a graph has said in one turn, as one text.

The graph's state is the truth: the text is that of the AI messages which are in it now and were not before the turn.
While a step runs, its models' tokens stand in for the messages to come. When the step ends, the state takes their
place, so whatever a node rewrote, dropped or tried again is gone. A subgraph's messages count while it runs, and after
that only if it has handed them to its parent.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.types import StateSnapshot

# Where an event comes from: () is the graph itself, and each further name a subgraph.
Path = tuple[str, ...]

_BETWEEN_MESSAGES = "\n\n"


class Transcript:
    """Builds a turn's text from a graph's events.

    Args:
        earlier: The ids of messages from before the turn.
        held: The ids of messages that an earlier turn held back. They count as this turn's.
        rerun: Whether the turn goes on from the state of a crashed run.
    """

    def __init__(self, earlier: Iterable[str], held: Iterable[str], *, rerun: bool) -> None:
        self._held = set(held)
        self._earlier = set(earlier) - self._held
        self._rerun = rerun
        self._started_paths: set[Path] = set()
        self._passed_in: set[str] = set()  # A subgraph was given these messages, such as examples for its model.
        self._states: dict[Path, dict[str, str]] = {}  # Each state has the text of its messages, by their ids.
        self._streaming_node: tuple[Path, str] | None = None  # Only this node's tokens are shown.
        self._tokens: dict[str, list[str]] = {}  # The key is the id of the message that they will make.

    @property
    def text(self) -> str:
        """The turn's finished messages, and then those that are being streamed."""
        streamed = ["".join(tokens) for tokens in self._tokens.values()]
        return join_messages([*self.new_messages().values(), *streamed])

    def messages(self) -> dict[str, str]:
        """The text of each AI message in the state, by id, whichever turn it is from."""
        messages: dict[str, str] = {}
        for state in self._states.values():
            messages |= state
        return messages

    def new_messages(self) -> dict[str, str]:
        """The same for this turn's messages alone."""
        return {message_id: text for message_id, text in self.messages().items() if message_id not in self._earlier}

    def add_token(self, path: Path, message: Any, origin: Mapping[str, Any]) -> str:
        """Take a model's token, and return what it adds to the end of `text`."""
        node = origin.get("langgraph_checkpoint_ns", "")
        if not isinstance(message, AIMessageChunk) or not message.text or _is_in_a_tool(node.split("|")):
            return ""
        if self._streaming_node is None:
            self._streaming_node = (path, node)
        if self._streaming_node != (path, node):
            return ""  # It runs beside that node, and its message is shown when their step ends.
        message_id = message.id or ""
        if message_id not in self._tokens:
            separator = _BETWEEN_MESSAGES if self.text else ""
            self._tokens[message_id] = [message.text]
            return separator + message.text
        self._tokens[message_id].append(message.text)
        is_last_message = message_id == next(reversed(self._tokens))
        return str(message.text) if is_last_message else ""

    def update_state(self, path: Path, values: Any) -> None:
        """Take the state of the graph at `path`, which has begun or ended a step. Nothing within it still runs."""
        if _is_in_a_tool(path):
            return
        # A first state is only input. In a rerun it also has output, which the task has rolled back.
        if path not in self._started_paths and not self._rerun:
            given = ai_message_ids(values) - self.messages().keys() - self._earlier - self._held
            if path:
                self._passed_in |= given
            else:
                self._earlier |= given
        self._started_paths.add(path)
        self._replace(path, values)

    def update_from_paused(self, state: StateSnapshot, path: Path = ()) -> None:
        """Take the state of a graph that has stopped at a question, and of the subgraphs that have stopped with it."""
        self._replace(path, state.values)
        for task in state.tasks:
            inner = (*path, f"{task.name}:{task.id}")
            if isinstance(task.state, StateSnapshot) and task.result is None and not _is_in_a_tool(inner):
                self.update_from_paused(task.state, inner)

    def _replace(self, path: Path, values: Any) -> None:
        """Put a graph's messages in the place of its earlier ones, of its subgraphs' and of their tokens."""
        texts = {message.id or "": str(message.text) for message in _ai_messages(values)}
        if path:
            texts = {message_id: text for message_id, text in texts.items() if message_id not in self._passed_in}
        self._states = {other: state for other, state in self._states.items() if not _is_below(other, path)}
        self._states[path] = texts
        if self._streaming_node is None:
            return
        streaming_path, _ = self._streaming_node
        if streaming_path == path or _is_below(streaming_path, path):
            self._streaming_node = None
            self._tokens = {}


def ai_message_ids(values: Any) -> set[str]:
    """The ids of the AI messages in a graph's state."""
    return {each.id or "" for each in _ai_messages(values)}


def _ai_messages(values: Any) -> list[AIMessage]:
    messages = values.get("messages", ()) if isinstance(values, dict) else ()
    return [each for each in messages if isinstance(each, AIMessage)]


def join_messages(texts: Iterable[str]) -> str:
    """The texts as the paragraphs of one. Empty ones are left out."""
    return _BETWEEN_MESSAGES.join(filter(None, texts))


def _is_below(path: Path, parent: Path) -> bool:
    return len(path) > len(parent) and path[: len(parent)] == parent


def _is_in_a_tool(path: Iterable[str]) -> bool:
    """Whether the path leads into a tool. A model that a tool calls speaks to that tool, and not to the caller."""
    return any(step.startswith("tools:") for step in path)
