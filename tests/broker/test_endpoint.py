import asyncio
import errno

import msgspec
import pytest

from pureflux.broker.endpoint import Endpoint, method, on_event
from pureflux.broker.log import Log
from pureflux.broker.router import Router
from pureflux.protocol.broker import Cancellation
from pureflux.protocol.message import Empty, Message


class Number(msgspec.Struct, frozen=True):
    value: int


class Sample:
    def __init__(self):
        self.heard = []
        self.waiting = asyncio.Event()
        self.abandoned = asyncio.Event()

    @method("sample.echo")
    def echo(self, request: Message, payload: Number) -> Number:
        self.heard.append(payload)
        return payload

    @method("sample.count")
    async def count(self, request: Message, payload: Number):
        for value in range(payload.value):
            self.heard.append(value)
            yield Number(value)

    @method("sample.wait", cancel="sample.cancel")
    async def wait(self, request: Message) -> None:
        self.waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.abandoned.set()

    @method("sample.crash")
    def crash(self, request: Message) -> None:
        raise KeyError("oops")

    @on_event("news.")
    def news(self, event: Message, payload: Number) -> None:
        self.heard.append((event.topic, event.number, payload.value))


def with_services(test):
    async def run():
        log = Log()
        log.stderr_level = -1
        router, sample = Router(log), Sample()
        server, client = Endpoint(router, "sample"), Endpoint(router, "client")
        server.serve(sample)
        await test(sample, client, server)

    return lambda: asyncio.run(run())


async def errno_of(call):
    with pytest.raises(OSError) as raised:  # noqa: PT011
        await call
    return raised.value.errno


@with_services
async def test_a_payload_arrives_uncopied_and_never_during_the_send(sample, client, server):
    payload = Number(7)
    client.calls.notify("sample.echo", payload)
    assert sample.heard == []
    assert await client.calls.call("sample.echo", payload, Number) is payload
    assert sample.heard == [payload, payload]


@with_services
async def test_a_stream_delivers_all_in_order(sample, client, server):
    values = [n.value async for n in client.calls.stream("sample.count", Number(1000), Number)]
    assert values == list(range(1000))


@with_services
async def test_a_stream_waits_for_a_slow_caller(sample, client, server):
    client.writable.clear()
    stream = client.calls.stream("sample.count", Number(1000), Number)
    await anext(stream)
    for _ in range(20):
        await client.calls.call("client.ping", {}, dict)
    assert sample.heard == [0]
    client.writable.set()
    assert len([n async for n in stream]) == 999


@with_services
async def test_mistakes_get_their_error_numbers(sample, client, server):
    assert await errno_of(client.calls.call("sample.count", Number(1), Number)) == errno.EPROTO
    assert await errno_of(client.calls.call("sample.echo", {"value": "x"}, Number)) == errno.EPROTO
    assert await errno_of(client.calls.call("sample.nothing", None, Empty)) == errno.ENOSYS
    assert await errno_of(client.calls.call("nobody.home", None, Empty)) == errno.ENOSYS


@with_services
async def test_a_crashing_handler_fails_only_its_request(sample, client, server):
    assert await errno_of(client.calls.call("sample.crash", None, Empty)) == errno.EIO
    assert await client.calls.call("sample.echo", Number(1), Number) == Number(1)


@with_services
async def test_a_cancelled_request_ends_with_ecanceled(sample, client, server):
    responses = asyncio.Queue()
    matchtag = client.calls.request("sample.wait", None, responses.put_nowait)
    await sample.waiting.wait()
    client.calls.notify("sample.cancel", Cancellation(matchtag))
    assert (await responses.get()).number == errno.ECANCELED
    await sample.abandoned.wait()


@with_services
async def test_a_disconnect_abandons_the_callers_requests(sample, client, server):
    gone = []
    server.on_disconnect.append(gone.append)
    client.calls.request("sample.wait", None, pytest.fail)
    await sample.waiting.wait()
    client.close()
    await sample.abandoned.wait()
    assert len(gone) == 1


@with_services
async def test_a_closing_service_answers_what_is_in_progress(sample, client, server):
    call = asyncio.ensure_future(client.calls.call("sample.wait", None, Empty))
    await sample.waiting.wait()
    server.close()
    assert await errno_of(call) == errno.ENOSYS


@with_services
async def test_events_are_numbered_and_filtered_by_prefix(sample, client, server):
    for value, topic in enumerate(["news.a", "other", "news.b"]):
        client.publish(topic, Number(value))
    await client.calls.call("sample.ping", {}, dict)
    assert sample.heard == [("news.a", 1, 0), ("news.b", 3, 2)]
