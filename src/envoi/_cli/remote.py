"""What the commands that call an agent have in common: how they reach it, and how they report a failure."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

import click

from .._client.client import Client
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, RequestTimeoutError, TransportError
from .._server.tls import TLS
from .._terminal import fail, note
from .options import Command, remote_options
from .output import ExitCode, print_json_error

# For each of click's parameters, the argument of Client that it sets.
_CLIENT_ARGUMENTS = {
    "bearer": "token",
    "transport": "binding",
    "a2a_version": "version",
    "api_key": "api_key",
    "headers": "headers",
    "endpoint": "endpoint",
    "allow_credentials_to": "allow_credentials_to",
    "timeout": "timeout",
    "poll_interval": "poll_interval",
}
_REPEATABLE_FLAGS = {
    "binding": "--transport",
    "version": "--a2a-version",
    "allow_credentials_to": "--allow-credentials-to",
}
_SECRET_FLAGS = {"bearer": "--bearer", "api_key": "--api-key"}
_HTTP_HINTS = {401: "Pass --bearer or --api-key.", 404: "Give the agent's base URL, or its card's."}
_HTTP_EXIT_CODES = {401: ExitCode.AUTH_FAILED, 403: ExitCode.AUTH_FAILED, 404: ExitCode.UNREACHABLE}


@dataclass
class Remote:
    """The agent that a command calls.

    Attributes:
        url: Its address, as it was typed.
        as_json: Whether the command prints JSON.
        options: The keyword arguments for its Client.
    """

    url: str
    as_json: bool
    options: dict[str, Any]

    def client(self) -> Client:
        return Client(self.url, **self.options)

    def flags(self) -> list[str]:
        """The flags that call the same agent in the same way again, with a placeholder for each typed secret."""
        flags = []
        for name, flag in _REPEATABLE_FLAGS.items():
            flags += [f"{flag}={value}" for value in self.options.get(name, ())]
        if "endpoint" in self.options:
            flags.append(f"--endpoint={self.options['endpoint']}")
        context = click.get_current_context()
        for name, flag in _SECRET_FLAGS.items():
            if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
                flags.append(f"{flag}=SECRET")
        return flags


def remote_command(command: Callable[..., Coroutine[Any, Any, None]]) -> Command:
    """Add the URL and the common options to an async command, which gets them as a Remote in its first argument.

    Each failure that is to be expected becomes one line and an exit code.
    """

    @functools.wraps(command)
    def run(url: str, output: str, ca: str | None, **parameters: Any) -> None:
        remote = Remote(url, as_json=output == "json", options=_pop_client_options(parameters))
        try:
            remote.options["tls"] = None if ca is None else TLS(ca=ca)
            asyncio.run(command(remote, **parameters))
        except A2AError as error:
            _fail(remote, explain(error), _exit_code(error), error)
        except BrokenPipeError:
            raise  # click handles it, and ends quietly.
        except (FileNotFoundError, IsADirectoryError) as error:
            _fail(remote, f"There is no file {error.filename}. Check its path.", ExitCode.USAGE)
        except (ValueError, ImportError) as error:
            _fail(remote, str(error), ExitCode.USAGE)
        except OSError as error:
            _fail(remote, str(error), ExitCode.INTERNAL)

    return remote_options(run)


def explain(error: A2AError) -> str:
    """The error's message with advice, and with the command's flags in place of the library's settings."""
    message = error.message.replace("version='0.3'", "--a2a-version 0.3")
    message = message.replace("allow_credentials_to", "--allow-credentials-to")
    if isinstance(error, HTTPError):
        return f"{message} {_HTTP_HINTS.get(error.status_code, '')}".strip()
    exit_code = _exit_code(error)
    if exit_code is ExitCode.TIMEOUT:
        return f"{message.rstrip('.')}. Its task may go on: see `envoi task list`."
    if exit_code is ExitCode.UNREACHABLE:
        return f"{message}. Check the URL, and that the agent is running."
    return message


def _pop_client_options(parameters: dict[str, Any]) -> dict[str, Any]:
    """Take the Client's options out of click's parameters. Those that were not given keep the Client's defaults."""
    options = {}
    for parameter, argument in _CLIENT_ARGUMENTS.items():
        if value := parameters.pop(parameter):
            options[argument] = value
    options["headers"] = dict(options.get("headers", ()))
    return options


def _exit_code(error: A2AError) -> ExitCode:
    if isinstance(error, RequestTimeoutError):
        return ExitCode.UNREACHABLE if error._unsent else ExitCode.TIMEOUT
    if isinstance(error, HTTPError):
        return _HTTP_EXIT_CODES.get(error.status_code, ExitCode.INTERNAL)
    if isinstance(error, TransportError) and not isinstance(error, InvalidResponseError):
        return ExitCode.UNREACHABLE
    return ExitCode.INTERNAL


def _fail(remote: Remote, message: str, exit_code: ExitCode, error: A2AError | None = None) -> NoReturn:
    """Report a failure and exit. In JSON, an error of the protocol has the name of its class as its code."""
    if remote.as_json:
        is_local = error is None or isinstance(error, TransportError)
        code = exit_code.error_code if is_local else type(error).__name__
        print_json_error(code, message)
    if error is not None and isinstance(error.details, dict) and "taskId" in error.details:
        note(f"The task's id is {error.details['taskId']!r}.")
    fail(message, exit_code)
