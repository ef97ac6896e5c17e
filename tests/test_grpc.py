"""What is particular to gRPC: the message definitions, statuses, metadata and TLS."""

import json

import grpc
import pytest
import trustme
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.rpc import error_details_pb2, status_pb2
from support import echo

import envoi
from envoi._wire.grpc import schema  # the definitions have no public name
from envoi._wire.operations import OPERATIONS


def shape(message):
    described = DescriptorProto()
    message.CopyToProto(described)
    return {
        field.name: (
            field.number,
            field.type,
            field.json_name,
            described.field[field.index].label,
            field.has_presence,
            field.containing_oneof and field.containing_oneof.name,
            (field.message_type or field.enum_type or message).full_name,
        )
        for field in message.fields
    }


def test_the_definitions_agree_with_the_official_ones_that_are_loaded_beside_them():
    official, ours = a2a_pb2.DESCRIPTOR, schema.POOL.FindFileContainingSymbol("lf.a2a.v1.Task")
    assert ours.pool is not official.pool
    assert set(ours.message_types_by_name) == set(official.message_types_by_name)
    for name, message in official.message_types_by_name.items():
        own = ours.message_types_by_name[name]
        assert list(map(shape, [own, *own.nested_types])) == list(map(shape, [message, *message.nested_types]))
    for name, enum in official.enum_types_by_name.items():
        assert {each.name: each.number for each in ours.enum_types_by_name[name].values} == {
            each.name: each.number for each in enum.values
        }
    (service,) = official.services_by_name.values()
    assert service.full_name == schema.SERVICE
    assert {each.name: (each.input_type.name, each.output_type.name) for each in service.methods} == {
        name: (each.request.__name__, each.response.__name__) for name, each in OPERATIONS.items()
    }


@pytest.fixture
def stub_for(start, cleanup):
    """The official stub, on a server that has only gRPC."""

    async def stub_for(agent, **settings):
        server = envoi.Server(agent, **settings)
        cleanup.push_async_callback(server.stop)
        channel = grpc.aio.insecure_channel(await server.start(port=None, grpc_port=0))
        return a2a_pb2_grpc.A2AServiceStub(await cleanup.enter_async_context(channel))

    return stub_for


def sending(*parts):
    return a2a_pb2.SendMessageRequest(message={"message_id": "m", "role": "ROLE_USER", "parts": parts})


async def status_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    status = status_pb2.Status.FromString(raised.value.trailing_metadata()["grpc-status-details-bin"])
    assert (status.code, status.message) == (raised.value.code().value[0], raised.value.details())
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    return raised.value.code().name, info.reason, status


async def test_errors_have_the_specified_status_and_rich_details(stub_for):
    stub = await stub_for(echo)
    assert (await status_of(stub.GetTask(a2a_pb2.GetTaskRequest(id="x"))))[:2] == ("NOT_FOUND", "TASK_NOT_FOUND")
    code, reason, status = await status_of(stub.SendMessage(sending({"text": "hi"}), metadata=[("a2a-version", "0.3")]))
    assert (code, reason) == ("FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED")
    assert status.message.endswith("This agent speaks 1.0.")
    code, _, status = await status_of(stub.SendMessage(sending()))
    violations = error_details_pb2.BadRequest()
    assert status.details[1].Unpack(violations)
    assert (code, violations.field_violations[0].field) == ("INVALID_ARGUMENT", "message.parts")


async def test_metadata_goes_both_ways(stub_for):
    @envoi.agent(extensions=[envoi.AgentExtension(uri="urn:a")])
    async def telling(ctx):
        ctx.extensions.activate("urn:a")
        return f"{ctx.headers['x-trace']} {'authorization' in ctx.headers}"

    metadata = [("x-trace", "7"), ("authorization", "Bearer b"), ("a2a-extensions", "urn:a"), ("x-raw-bin", b"\xff")]
    call = (await stub_for(telling)).SendMessage(sending({"text": "hi"}), metadata=metadata)
    assert (await call).task.artifacts[0].parts[0].text == "7 False"
    assert (await call.initial_metadata())["a2a-extensions"] == "urn:a"


async def test_limits_hold_and_a_huge_error_still_arrives(start, connect):
    @envoi.agent
    async def wordy(ctx):
        if ctx.text == "fail":
            raise envoi.InvalidParamsError("é" * 50_000, {"all": "x" * 50_000})
        return "x" * 5000

    url = (await start(wordy, grpc=True, max_body_bytes=1000)).url
    with pytest.raises(envoi.InvalidParamsError, match="ééé"):
        await connect(url, binding="GRPC").send("fail")
    with pytest.raises(envoi.HTTPError) as raised:
        await connect(url, binding="GRPC").send("x" * 2000)
    assert raised.value.status_code == 413
    with pytest.raises(envoi.InvalidResponseError, match="max_reply_bytes"):
        await connect(url, binding="GRPC", max_reply_bytes=3000).send("hi")


async def test_a_value_that_grpc_cannot_carry_is_an_error_and_hides_no_other_task(start, connect):
    url = (await start(echo, grpc=True)).url
    client, deep = connect(url, binding="GRPC"), json.loads('{"a":' * 40 + "1" + "}" * 40)
    odd, plain = (await connect(url).send(deep)).task, (await client.send("hi")).task
    with pytest.raises(envoi.InvalidParamsError, match="so deep"):
        await client.send(deep)
    with pytest.raises(envoi.InvalidAgentResponseError, match="so deep"):
        await client.get_task(odd.id)
    assert [(task.id, len(task.history)) async for task in client.list_tasks()] == [(plain.id, 1), (odd.id, 0)]


@pytest.fixture
def tls(tmp_path):
    """Makes TLS settings under one authority: with a certificate of its own, trusting that authority, or both."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    files = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
    return lambda *names: envoi.TLS(**{name: tmp_path / name for name in names})


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
async def test_tls_with_and_without_client_certificates(start, connect, tls, binding):
    server = await start(echo, grpc=True, tls=tls("cert", "key"))
    trusting = connect(server.url, binding=binding, tls=tls("ca"))
    assert (server.url[:6], (await trusting.send("hi")).text) == ("https:", "hi")
    with pytest.raises(envoi.TransportError, match="Cannot connect"):
        await connect(await trusting.card(), binding=binding, tls=envoi.TLS()).send("hi")

    strict = await start(echo, grpc=True, tls=tls("cert", "key", "ca"))
    known = connect(strict.url, binding=binding, tls=tls("cert", "key", "ca"))
    assert (await known.send("hi")).text == "hi"
    with pytest.raises(envoi.TransportError):
        await connect(await known.card(), binding=binding, tls=tls("ca")).send("hi")


async def test_a_taken_port_is_a_clear_error_and_the_card_can_name_another_address(start, connect):
    first = await start(echo, grpc=True)
    (address,) = [each.url for each in (await connect(first.url).card()).supported_interfaces if "://" not in each.url]
    with pytest.raises(OSError, match="already in use"):
        await envoi.Server(echo).start(port=0, grpc_port=int(address.rpartition(":")[2]))
    proxied = await start(echo, grpc=True, grpc_public_url="agents.test:443")
    assert (await connect(proxied.url).card()).supported_interfaces[-1].url == "agents.test:443"


async def test_workers_share_the_port(launch, connect, sqlite):
    process = await launch(sqlite, "--workers", 2, "--grpc-port", 0)
    asked = await connect(process.url, binding="GRPC").send("ask Tea")
    assert (await connect(process.url, binding="GRPC").send("pot", task_id=asked.task.id)).text == "Teapot"
