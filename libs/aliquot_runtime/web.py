"""Serving an ASGI application as one of a service's tasks. Node agents do not import this."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service handles signals."""
        yield


class WebServer:
    def __init__(
        self,
        app: ASGIApp,
        host: str,
        port: int,
        *,
        tls: ssl.SSLContext | None = None,
        listener: socket.socket | None = None,
        linger_seconds: float = 0,
    ) -> None:
        """Certificates loaded into `tls` later apply to new connections. `listener` is already bound.

        Closing a kept connection loses a request that is on its way. So at shutdown, callers have
        `linger_seconds` in which each answer tells them to close it themselves.
        """
        self._app, self._linger_seconds, self._leaving = app, linger_seconds, False
        self._sockets = [listener] if listener else None
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            host=host,
            port=port,
            http="httptools",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Longer than Go's 90 s, so that the caller closes an idle connection and never races us to it.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = tls
        self._server = _Server(config)

    def check(self) -> str | None:
        return None if self._server.started else f"not listening on port {self._server.config.port} yet"

    async def run(self) -> None:
        """When cancelled, finishes the requests in hand first."""
        serving = asyncio.create_task(self._server.serve(self._sockets))
        try:
            await asyncio.shield(serving)
        finally:
            self._leaving = True
            with suppress(TimeoutError):
                async with asyncio.timeout(self._linger_seconds):
                    while self._server.server_state.connections:  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
            self._server.should_exit = True
            await serving

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def answer(message: Message) -> None:
            if self._leaving and message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        await self._app(scope, receive, answer)
