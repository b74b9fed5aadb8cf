"""A proxy in front of one of the tests' servers, which sees each request and can lose it or its reply."""

import contextlib
import enum
import select
import socket
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.servers import LOOPBACK


class Fate(enum.Enum):
    PASS = enum.auto()
    LOSE_REQUEST = enum.auto()
    LOSE_REPLY = enum.auto()


@dataclass
class Stall:
    """Only the first `sent` bytes of the piece arrive. Then nothing passes either way, and nothing is closed."""

    sent: int


@dataclass
class Reply:
    """The server never gets the piece. The client gets this instead, and then the connection is closed."""

    data: bytes


class Relay(socketserver.ThreadingTCPServer):
    """`judge` is shown each piece that a client sends, before the server is."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.judge: Callable[[bytes], Fate | Stall | Reply] = lambda _: Fate.PASS
        self._upstream, self._closed = (host, port), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def close(self) -> None:
        self._closed.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, client: Any, _address: Any) -> None:
        with contextlib.suppress(ConnectionError), socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    client.sendall(data)
                    continue
                fate = self.judge(data)
                if isinstance(fate, Reply):
                    client.sendall(fate.data)
                    # Closing with the rest of a request unread would reset the connection.
                    client.shutdown(socket.SHUT_WR)
                    while client.recv(1 << 20):
                        pass
                    return
                if isinstance(fate, Stall):
                    server.sendall(data[: fate.sent])
                    self._closed.wait()
                    return
                if fate is not Fate.LOSE_REQUEST:
                    server.sendall(data)
                if fate is Fate.LOSE_REPLY:
                    server.shutdown(socket.SHUT_WR)
                    while server.recv(1 << 20):
                        pass
                if fate is not Fate.PASS:
                    return
