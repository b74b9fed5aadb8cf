"""Relays that put a server on loopback at a distance, and count its requests."""

import contextlib
import multiprocessing
import select
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized

from harness.servers import LOOPBACK


@dataclass(frozen=True)
class Distant:
    """The port of a relay, and how many requests it has passed on."""

    port: int
    requests: "Synchronized[int]"


def carry(client: socket.socket, upstream: int, seconds: float, requests: "Synchronized[int]") -> None:
    """A request starts with the first bytes that a client sends after the server has spoken."""
    with contextlib.suppress(ConnectionError), client, socket.create_connection((LOOPBACK, upstream)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        last = server
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (data := source.recv(1 << 20)):
                return
            if source is client and last is server:
                with requests.get_lock():
                    requests.value += 1
                time.sleep(seconds)
            (server if source is client else client).sendall(data)
            last = source


def serve(listener: socket.socket, upstream: int, seconds: float, requests: "Synchronized[int]") -> None:
    while True:
        threading.Thread(target=carry, args=(listener.accept()[0], upstream, seconds, requests), daemon=True).start()


@contextlib.contextmanager
def at_distance(port: int, milliseconds: float) -> Iterator[Distant]:
    """The relay is a process of its own, so that it does not share the interpreter with what is measured."""
    processes = multiprocessing.get_context("spawn")
    with socket.create_server((LOOPBACK, 0), backlog=256) as listener:
        distant = Distant(listener.getsockname()[1], processes.Value("q", 0))
        relay = processes.Process(target=serve, args=(listener, port, milliseconds / 1000, distant.requests))
        relay.start()
        try:
            yield distant
        finally:
            relay.kill()
            relay.join()
