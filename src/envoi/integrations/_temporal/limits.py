"""Detecting payloads that are too large for Temporal, which it would otherwise try to carry for ever."""

from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import TerminatedError
from temporalio.service import RPCError

from ..._protocol.errors import InvalidParamsError

TOO_LARGE = "The workflow made a result or another payload that is larger than Temporal takes"

_GRPC_MESSAGE_BYTES = 4 * 1024 * 1024
_RECENT_EVENTS = 100
_TOO_LARGE_CAUSES = {cause for name, cause in Cause.items() if name.endswith("_TOO_LARGE")}


async def check_size(client: Client, argument: Any) -> None:
    """Refuse an argument that gRPC would refuse.

    Temporal's SDK can take gRPC's refusal for an overloaded server, and keep trying.
    """
    converter = client.data_converter
    if converter.external_storage is None:  # With one, a large payload travels as a reference.
        (payload,) = await converter.encode([argument])
        if payload.ByteSize() > _GRPC_MESSAGE_BYTES:
            raise _too_large_error()


def raise_if_too_large(error: RPCError) -> None:
    """Raise InvalidParamsError if the error is about size. Others have the same status, so only its words tell."""
    if "larger than max" in error.message or "size exceeds limit" in error.message:
        raise _too_large_error() from error


async def terminate_if_too_large(client: Client, handle: WorkflowHandle[Any, Any]) -> bool:
    """Terminate a workflow that is stuck on a payload that is too large, and return whether it was.

    Temporal retries a failed step for ever, so that a deploy can fix a bug. But no retry makes a payload smaller.
    """
    described = await handle.describe()
    is_being_retried = described.raw_description.pending_workflow_task.attempt > 1
    if not is_being_retried:
        return False
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=handle.id, run_id=described.run_id),
        maximum_page_size=_RECENT_EVENTS,
    )
    response = await client.workflow_service.get_workflow_execution_history_reverse(request)
    causes = [event.workflow_task_failed_event_attributes.cause for event in response.history.events]
    latest_cause = next(filter(None, causes), None)  # An event that is no failure has the cause 0.
    if latest_cause not in _TOO_LARGE_CAUSES:
        return False
    await handle.terminate(reason=TOO_LARGE)
    return True


def was_too_large(error: BaseException | None) -> bool:
    """Whether a workflow ended by `terminate_if_too_large`, in this process or another."""
    if isinstance(error, WorkflowFailureError) and isinstance(error.cause, TerminatedError):
        return error.cause.message == TOO_LARGE
    return False


def _too_large_error() -> InvalidParamsError:
    return InvalidParamsError("The message is larger than Temporal takes in one payload")
