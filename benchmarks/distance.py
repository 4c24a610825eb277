"""A server on loopback, made to answer as late as one across a network."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context

from tests.servers import eventually, free_port, listens


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    later = asyncio.get_running_loop().call_later
    with suppress(ConnectionError):
        while data := await reader.read(2**20):
            later(delay, writer.write, data)
    later(delay, writer.close)


def _serve(port: int, target: int, delay: float) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, questions = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(_relay(reader, questions, delay), _relay(answers, writer, 0))

    async def serve() -> None:
        await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())


@contextmanager
def distant(target: int, delay: float) -> Iterator[str]:
    """An address that leads to the port `target`, with each request `delay` seconds late."""
    relay = get_context("spawn").Process(target=_serve, args=(port := free_port(), target, delay))
    relay.start()
    try:
        eventually(lambda: listens(port))
        yield f"127.0.0.1:{port}"
    finally:
        relay.terminate()
