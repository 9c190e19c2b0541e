"""Real processes on loopback, and wrk to load them."""

import base64
import compileall
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import pillion
from pillion.listeners.certificates import Authority

SECONDS = int(os.environ.get("BENCH_SECONDS", 5))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))
TOKEN, OPERATOR_TOKEN = "benchmark-token", "benchmark-operator"
ORDER = {
    "id": 7,
    "customer": {"name": "Sample Customer", "phone": "13800138000", "email": "customer@mail.example"},
    "status": "shipped",
    "items": [
        {"sku": f"SKU-{n:04}", "title": "A thing that was ordered", "quantity": n, "price": 19.99} for n in range(10)
    ],
}
_NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000; default_type application/json;
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy; fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi; scgi_temp_path {folder}/scgi;
    server {{
        listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl;
        ssl_certificate {folder}/leaf.pem; ssl_certificate_key {folder}/leaf.pem;
        location / {{ return 200 '{order}'; }}
        location /mcp {{ return 200 '{result}'; }}
    }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or sys.exit(f"{name} is needed; install it")


def corpus(name):
    path = Path(os.environ.get("PILLION_CORPORA", Path(__file__).parents[2] / "shared" / "corpora")) / name
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    admin: str = ""

    def stop(self):
        self.process.terminate()
        self.process.wait()

    @property
    def peak_mb(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


@dataclass
class Load:
    per_second: float
    median_us: float


def medians(runs, rounds=ROUNDS):
    """Takes each run in turn, again and again, so that a noisy spell falls on all alike."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {
        name: Load(
            *(statistics.median(getattr(r[name], field) for r in rounds) for field in ("per_second", "median_us"))
        )
        for name in runs
    }


class Rig:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        plain, tls, authority = free_port(), free_port(), Authority.new("Benchmark")
        self.plain, self.tls, self.ca = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{tls}", folder / "ca.pem"
        self.ca.write_bytes(authority.pem)
        key = authority.leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (folder / "leaf.pem").write_bytes(authority.leaf_for("127.0.0.1").public_bytes(Encoding.PEM) + key)
        order = json.dumps(ORDER)
        result = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": [], "structuredContent": ORDER}})
        (folder / "nginx.conf").write_text(
            _NGINX.format(folder=folder, plain=plain, tls=tls, order=order, result=result)
        )
        self.start([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], plain)

    def start(self, command, port, env=None):
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | (env or {})
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    return Server(process, port)
            time.sleep(0.005)
        sys.exit(f"{command[0]} did not start")

    def pillion(self, capabilities, name="pillion", env=None, asserts=None, **config):
        folder, port = self.folder / name, free_port()
        (folder / "rules").mkdir(parents=True, exist_ok=True)
        agents = {"bot": {"token_env": "BOT_TOKEN", "roles": ["bench"], **({"asserts": asserts} if asserts else {})}}
        operators = {"lead": {"token_env": "LEAD_TOKEN", "roles": ["auditor", "approver"]}}
        rules = {name: {"roles": ["bench"], "limit": {"qps": 1_000_000}, **rule} for name, rule in capabilities.items()}
        (folder / "rules/all.yaml").write_text(
            json.dumps({"version": 1, "agents": agents, "operators": operators, "capabilities": rules})
        )
        config |= {"listen": f"127.0.0.1:{port}", "admin": {"listen": f"127.0.0.1:{free_port()}"}}
        (folder / "sidecar.yaml").write_text(
            yaml.safe_dump({"version": 1, "tls": {"upstream_ca": str(self.ca)}, **config})
        )
        command = [sys.executable, "-m", "pillion", "run", "-c", folder / "sidecar.yaml"]
        server = self.start(command, port, {"BOT_TOKEN": TOKEN, "LEAD_TOKEN": OPERATOR_TOKEN, **(env or {})})
        server.admin = f"http://{config['admin']['listen']}"
        return server

    def wrk(self, proxy, url, *, connections=32, body=None, seconds=SECONDS):
        """A function that loads `url` through `proxy`. In `body`, %d becomes a number that never repeats."""
        scheme, _, authority, path = url.split("/", 3)
        credentials = base64.b64encode(f"bot:{TOKEN}".encode()).decode()
        lines, port = [f'wrk.headers["Host"] = "{authority}"'], proxy.port if proxy else authority.partition(":")[2]
        if proxy and scheme == "https:":  # wrk cannot CONNECT, so socat does that for each connection
            port = free_port()
            tunnel = f"PROXY:127.0.0.1:{authority},proxyport={proxy.port},proxyauth=bot:{TOKEN},nodelay"
            self.start([program("socat"), f"TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay,backlog=128", tunnel], port)
        elif proxy:
            lines += [f'wrk.path = "{url}"', f'wrk.headers["Proxy-Authorization"] = "Basic {credentials}"']
        if body:
            lines += ['wrk.headers["Content-Type"] = "application/json"', "n = os.time() * 100000"]
            lines += [
                f'function request() n = n + 1 return wrk.format("POST", nil, nil, string.format([[{body}]], n)) end'
            ]
        script = self.folder / f"{free_port()}.lua"
        script.write_text("\n".join(lines))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "-s", script]
        return lambda: _load(
            subprocess.check_output([program("wrk"), *options, f"{scheme}//127.0.0.1:{port}/{path}"], text=True)
        )


def _load(report):
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"some calls failed, so the figures would mean nothing:\n{report}")
    number, unit = re.search(r"50%\s+([\d.]+)(\w+)", report).groups()
    return Load(
        float(re.search(r"Requests/sec:\s+(\S+)", report)[1]), float(number) * {"us": 1, "ms": 1e3, "s": 1e6}[unit]
    )


@contextmanager
def rig():
    compileall.compile_dir(Path(pillion.__file__).parent, quiet=2)  # as an install does
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Rig(Path(folder), stack)
