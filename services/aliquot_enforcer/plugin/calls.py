"""One gRPC call to the kubelet, on a connection of its own so that a restart leaves nothing stale."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message
from grpclib.client import Channel, Stream, UnaryUnaryMethod
from grpclib.exceptions import GRPCError

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

_TIMEOUT_SECONDS = 5


class KubeletError(Exception):
    """The kubelet did not answer, or answered with an error."""


async def call(socket: Path, method: str, request: Message, reply: type[R]) -> R:
    async with calling(socket, method, type(request), reply) as stream:
        await stream.send_message(request, end=True)
        answer = await stream.recv_message()
    if answer is None:
        raise KubeletError(f"{socket}: no answer")
    return answer


@asynccontextmanager
async def calling(socket: Path, method: str, request: type[Q], reply: type[R]) -> AsyncIterator[Stream[Q, R]]:
    """A call that is connected, and whose request is still to be sent."""
    try:
        async with (
            Channel(path=str(socket)) as channel,
            UnaryUnaryMethod(channel, method, request, reply).open(timeout=_TIMEOUT_SECONDS) as stream,
        ):
            await stream.send_request()
            yield stream
    except GRPCError as error:
        raise KubeletError(error.message or error.status.name) from error
    # A connection that closes too soon makes grpclib raise AttributeError, and uvloop RuntimeError.
    except Exception as error:
        raise KubeletError(f"{socket}: {str(error) or 'timed out'}") from error
