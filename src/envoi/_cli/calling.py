"""What the commands that call an agent have in common: their options, and how they fail."""

import asyncio
import functools
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import click

from .._client.client import Client
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.protojson import encode
from .._server.tls import TLS
from .._terminal import fail, note

_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
_LOCAL_CODES = {1: "INTERNAL", 2: "USAGE", 3: "UNREACHABLE", 4: "AUTH_FAILED", 5: "TIMEOUT"}


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+)(ms|s|m|h|)", text)
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a duration such as 30, 500ms or 2m")
    return float(match[1]) * _UNITS[match[2]]


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise ValueError("write it as NAME:VALUE")
    return name.strip(), value.strip()


def _secret(flag: str, purpose: str) -> Any:
    name = flag.removeprefix("--").upper().replace("-", "_")
    return click.option(
        flag, envvar=[f"ENVOI_{name}", f"A2ACLI_{name}"], metavar="SECRET", help=f"{purpose} Also from ENVOI_{name}."
    )


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS = [
    click.argument("url"),
    click.option(
        "-o",
        "--output",
        type=click.Choice(["text", "json"]),
        default="text",
        help="json prints the protocol's objects.",
    ),
    _secret("--bearer", "A bearer token."),
    _secret("--api-key", "An API key, put where the card asks."),
    click.option(
        "--svc-param", "--header", "headers", multiple=True, type=_header, metavar="NAME:VALUE", help="A header."
    ),
    click.option(
        "--transport", multiple=True, metavar="BINDING", help="jsonrpc, rest or grpc, in order of preference."
    ),
    click.option("--a2a-version", multiple=True, metavar="VERSION", help="1.0, 0.3 or 0.1, in order of preference."),
    click.option("--endpoint", metavar="URL", help="Call this address instead of the card's."),
    click.option("--allow-credentials-to", multiple=True, metavar="ORIGIN", help="Trust another origin on the card."),
    click.option("--ca", type=click.Path(), help="A PEM file with the authority to trust."),
    click.option("--timeout", type=_seconds, metavar="DURATION", help="The longest wait for a call.  [default: 1h]"),
    click.option("--poll-interval", type=_seconds, metavar="DURATION", help="The pause between polls."),
]


@dataclass
class Remote:
    url: str
    as_json: bool
    options: dict[str, Any]

    def flags(self) -> list[str]:
        """To call the same agent in the same way again, without the secrets."""
        named = {"binding": "--transport", "version": "--a2a-version", "allow_credentials_to": "--allow-credentials-to"}
        words = [f"{flag}={each}" for name, flag in named.items() for each in self.options.get(name, ())]
        words += [f"--endpoint={self.options['endpoint']}"] if "endpoint" in self.options else []
        source = click.get_current_context().get_parameter_source
        typed = [name for name in ("bearer", "api_key") if source(name) is click.core.ParameterSource.COMMANDLINE]
        return words + [f"--{name.replace('_', '-')}=SECRET" for name in typed]

    def client(self) -> Client:
        return Client(self.url, **self.options)


def calls_an_agent(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Adds the URL and the common options to an async command, which gets them as its first argument."""

    @functools.wraps(command)
    def run(url: str, output: str, ca: str | None, **given: Any) -> None:
        renamed = {"bearer": "token", "transport": "binding", "a2a_version": "version"}
        same = "api_key", "headers", "endpoint", "allow_credentials_to", "timeout", "poll_interval"
        options = {renamed.get(name, name): value for name in (*renamed, *same) if (value := given.pop(name))}
        options["headers"] = dict(options.get("headers", ()))
        remote = Remote(url, output == "json", options)
        try:
            options["tls"] = ca and TLS(ca=ca)
            asyncio.run(command(remote, **given))  # type: ignore[arg-type, unused-ignore]
        except A2AError as error:
            _fail(remote, explained(error), _exit_code(error), error)
        except BrokenPipeError:
            raise  # click ends quietly
        except (FileNotFoundError, IsADirectoryError) as error:
            _fail(remote, f"There is no file {error.filename}. Check its path.", 2)
        except (ValueError, ImportError) as error:
            _fail(remote, str(error), 2)
        except OSError as error:
            _fail(remote, str(error), 1)

    return with_options(*_OPTIONS)(run)


def with_options(*options: _Decorator) -> _Decorator:
    """One decorator for several of click's options. The help lists them in this order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def print_json(value: object) -> None:
    """On one line. In a terminal, even the control characters that JSON allows are escaped."""
    text = encode(value).decode()
    sys.stdout.write(re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n")
    sys.stdout.flush()


def explained(error: A2AError) -> str:
    """With the command's flags in place of the library's settings."""
    message = error.message.replace("version='0.3'", "--a2a-version 0.3").replace(
        "allow_credentials_to", "--allow-credentials-to"
    )
    if isinstance(error, HTTPError):
        hints = {401: "Pass --bearer or --api-key.", 404: "Give the agent's base URL, or its card's."}
        return f"{message} {hints.get(error.status_code, '')}".strip()
    if _exit_code(error) == 5:
        return f"{message.rstrip('.')}. Its task may go on: see `envoi task list`."
    return f"{message}. Check the URL, and that the agent is running." if _exit_code(error) == 3 else message


def _fail(remote: Remote, message: str, exit_code: int, error: A2AError | None = None) -> NoReturn:
    if remote.as_json:
        is_local = error is None or isinstance(error, TransportError)
        code = f"A2ACLI_ERR_{_LOCAL_CODES[exit_code]}" if is_local else type(error).__name__
        print_json({"error": {"code": code, "message": message}})
    if error is not None and isinstance(error.details, dict) and "taskId" in error.details:
        note(f"The task's id is {error.details['taskId']!r}.")
    fail(message, exit_code)


def _exit_code(error: A2AError) -> int:
    if isinstance(error, RequestTimeoutError):
        return 3 if error._unsent else 5
    if isinstance(error, HTTPError):
        return 4 if error.status_code in (401, 403) else 3 if error.status_code == 404 else 1
    return 3 if isinstance(error, TransportError) and not isinstance(error, InvalidResponseError) else 1
