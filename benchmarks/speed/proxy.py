"""A proxy on loopback, which holds each HTTP request back for a while, and logs it."""

import multiprocessing
import re
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote, urlsplit

HOST = "127.0.0.1"
PIECE_BYTES = 2**20


class Request(NamedTuple):
    seconds: float  # when it came, by `time.time`
    method: str
    target: str


@dataclass(frozen=True)
class Proxy:
    endpoint: str
    delay: Any  # its `value` is in seconds, and may be changed
    log: Path

    def take_requests(self) -> list[Request]:
        """Those since the last call."""
        lines = [line.split(" ") for line in self.log.read_text().splitlines()]
        self.log.write_text("")
        return sorted(Request(float(at), method, unquote(target)) for at, method, target in lines)


@contextmanager
def delaying(endpoint: str, seconds: float = 0) -> Iterator[Proxy]:
    """For a server on loopback. It is a process of its own, so no client waits for it to copy."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.NamedTemporaryFile(prefix="proxy-") as log,
        socket.create_server((HOST, 0), backlog=1024) as listener,
    ):
        own = f"http://{HOST}:{listener.getsockname()[1]}"
        proxy = Proxy(own, context.RawValue("d", seconds), Path(log.name))
        process = context.Process(target=_serve, args=(proxy, listener, urlsplit(endpoint).port))
        process.start()
        try:
            yield proxy
        finally:
            process.kill()
            process.join()


def _serve(proxy: Proxy, listener: socket.socket, port: int) -> None:
    log = proxy.log.open("ab", buffering=0)
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_pass_requests, args=(client, server, proxy, log)).start()
        threading.Thread(target=_pass_answers, args=(server, client)).start()


def _pass_requests(
    client: socket.socket, server: socket.socket, proxy: Proxy, log: IO[bytes]
) -> None:
    with suppress(OSError), client.makefile("rb") as stream:
        while head := b"".join(iter(lambda: stream.readline().lstrip(b"\r\n"), b"")):
            log.write(b"%f %s %s\n" % (time.time(), *head.split(b" ")[:2]))
            time.sleep(proxy.delay.value)
            server.sendall(head + b"\r\n")
            length = re.search(rb"(?im)^content-length: *(\d+)", head)
            left = int(length[1]) if length else 0
            while left and (piece := stream.read1(min(left, PIECE_BYTES))):
                server.sendall(piece)
                left -= len(piece)
        server.shutdown(socket.SHUT_WR)


def _pass_answers(server: socket.socket, client: socket.socket) -> None:
    buffer = memoryview(bytearray(PIECE_BYTES))
    with server, client, suppress(OSError):
        while size := server.recv_into(buffer):
            client.sendall(buffer[:size])
        client.shutdown(socket.SHUT_RDWR)
