"""A release's `serve` on loopback, and clients that work it hard."""

import http.client
import json
import os
import random
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.bundle.read import Bundle
from pipeline.config.types import Target
from pipeline.delivery.deploy import deploy_to
from pipeline.device.local import LocalTransport
from pipeline.progress import Reporter
from testbed.following import gain_bundle

JSON_LENGTH = "Inference-Header-Content-Length"
INFER = "/v2/models/net/infer"


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    port: int
    log: Path

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def ask(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        with closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def metric(self, name: str) -> float:
        return float(re.findall(rf"(?m)^{re.escape(name)} (\S+)$", self.ask("/metrics")[1].decode())[0])


def announced_port(log: str) -> int | None:
    found = re.search(r" is at http://\S+:(\d+)\n", log)
    return int(found[1]) if found else None


@contextmanager
def serving(*command: str | Path, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """On a free port."""
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(
            [*command, "--port", "0"], stdout=output, stderr=output, env={**os.environ, **(environment or {})}
        ) as process,
    ):
        log = Path(output.name)
        try:
            while not (port := announced_port(log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"serve ended with status {process.returncode}: {log.read_text()}")
                time.sleep(0.01)
            yield Server(process, port, log)
        finally:
            process.kill()


def gain_request(value: float) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a binary request to a `gain_bundle`."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 256], "parameters": {"binary_data_size": 1024}}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return head + np.full(256, value, np.float32).tobytes(), {JSON_LENGTH: str(len(head))}


def deploy_here(bundle: Bundle, target: Target) -> None:
    with closing(LocalTransport()) as transport:
        deploy_to(transport, bundle, target, Reporter())


@dataclass(frozen=True)
class Storm:
    answers: Counter[str]  # By release, or "wrong" or "failed".
    resident_bytes: list[int]  # After each deploy.


def deploy_under_clients(folder: Path, clients: int, deploys: int, **keys: str) -> Storm:
    """Each deploy's health check waits for the server to take its release. Old releases are pruned."""
    bundles = {gain: gain_bundle(folder, gain, **keys) for gain in (2, 3, 5)}
    gains, turns = {bundle.release: gain for gain, bundle in bundles.items()}, list(bundles.values())
    platform, root, done = turns[0].manifest.platform, str(folder / "device"), threading.Event()

    def client(number: int) -> Counter[str]:
        answers: Counter[str] = Counter()
        with closing(server.connect()) as connection:
            while not done.is_set():
                value = number * 1000 + answers.total() % 1000
                try:
                    connection.request("POST", INFER, *gain_request(value))
                    response = connection.getresponse()
                    body, split = response.read(), int(response.headers[JSON_LENGTH])
                    release = json.loads(body[:split])["parameters"]["release"]
                    right = body[split:] == np.full(256, value * gains[release], np.float32).tobytes()
                    answers[release if right else "wrong"] += 1
                except Exception:
                    answers["failed"] += 1
                    connection.close()
        return answers

    deploy_here(turns[0], Target("cpu", platform, (), root=root))
    with (
        serving(f"{root}/net/current/serve", "--threads", "1") as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        check = f'"$JETSHIP_CURRENT/serve" --check --port {server.port} --wait 50'
        target = Target("cpu", platform, (), root=root, keep=1, health_check=check)
        counts, resident = pool.map(client, range(clients)), []
        try:
            for number in range(1, deploys + 1):
                deploy_here(turns[number % len(turns)], target)
                resident.append(int(server.metric("process_resident_memory_bytes")))
        finally:
            done.set()
        return Storm(sum(counts, Counter()), resident)


_ODD_VALUES: Sequence[object] = (
    *(None, True, "", "x", "FP32", "\ud800", "\0", [], {}, [[]], [-1], [2**62, 2**62], [1, 256, 1], [[1], 2]),
    *(
        0,
        -1,
        1024,
        2**31,
        2**63,
        2**64,
        -(2**63),
        1e400,
        0.5,
        float("nan"),
        {"name": "x"},
        [{"name": "y"}] * 2,
    ),
)
_ODD_HEADERS = (
    *("Content-Length: -1", "Content-Length: 99999999999999999999", "Transfer-Encoding: chunked"),
    *("Transfer-Encoding: gzip", "Content-Encoding: gzip", "Content-Type: multipart/form-data; boundary=x"),
    *("Range: bytes=5-1,9-", "Range: bytes=0-3", "Expect: 100-continue", "Accept: ;q=", "X: " + "x" * 40_000),
    *("Upgrade: websocket\r\nConnection: Upgrade", f"{JSON_LENGTH}: 1e9", f"{JSON_LENGTH}: 0", ": ", "X"),
)
_ODD_BYTES = (
    b"[" * 50_000,
    b'{"a":' * 9000,
    b'"',
    b"\\",
    b"\\u",
    b"\\ud800\\u",
    b"\0",
    b"\xff",
    b"\r\n",
    b"-",
    b"1e",
)


def _spoil_value(value: object, chance: random.Random) -> object:
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        return value | {key: _spoil_value(value[key], chance)}
    if isinstance(value, list) and value and chance.random() < 0.8:
        at = chance.randrange(len(value))
        return [
            *value[:at],
            *[_spoil_value(value[at], chance)] * chance.choice((0, 1, 1, 1, 2)),
            *value[at + 1 :],
        ]
    return chance.choice(_ODD_VALUES)


def _spoil_bytes(data: bytes, chance: random.Random) -> bytes:
    at = chance.randrange(min(len(data), chance.choice((300, len(data)))))
    rest = chance.choice((b"", data[at:], data[at + 1 :], data[at + 20 :]))
    return data[:at] + chance.choice((b"", chance.randbytes(3), *_ODD_BYTES)) + rest


def malformed_request(seed: int) -> bytes:
    """A request to a `gain_bundle`, spoilt in a value, the body's bytes, the headers or anywhere."""
    chance = random.Random(seed)
    binary, fault = chance.random() < 0.5, chance.choice(("value", "value", "body", "header", "anywhere"))
    data = {"parameters": {"binary_data_size": 1024}} if binary else {"data": [[0.5] * 256]}
    request = {
        "id": "a",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 256], **data}],
        "outputs": [{"name": "y", "parameters": {"binary_data": binary}}],
    }
    head = json.dumps(_spoil_value(request, chance) if fault == "value" else request).encode()
    head = _spoil_bytes(head, chance) if fault == "body" else head
    body = head + bytes(1024 * binary)
    headers = [f"{JSON_LENGTH}: {len(head)}"]
    if chance.random() < 0.2:
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        headers.append("Transfer-Encoding: chunked")
    else:
        headers.append(f"Content-Length: {len(body)}")
    if fault == "header":
        headers.insert(chance.randrange(3), chance.choice(_ODD_HEADERS))
    whole = "\r\n".join([f"POST {INFER} HTTP/1.1", *headers, "", ""]).encode() + body
    return _spoil_bytes(whole, chance) if fault == "anywhere" else whole


def send_malformed(server: Server, seeds: range) -> Counter[str]:
    """Counts the statuses, with "none" where the server only hung up."""
    statuses: Counter[str] = Counter()
    for seed in seeds:
        answer = b""
        with socket.create_connection(("127.0.0.1", server.port), 60) as link, suppress(ConnectionError):
            link.sendall(malformed_request(seed))
            link.shutdown(socket.SHUT_WR)
            while chunk := link.recv(2**16):
                answer += chunk
        statuses[answer.removeprefix(b"HTTP/1.1 100 Continue\r\n\r\n")[9:12].decode() or "none"] += 1
    return statuses
