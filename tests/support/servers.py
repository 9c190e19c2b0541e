"""Servers of a test's own, which it may stop and start again."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from tests.support.needs import ROOT, program
from tests.support.sidecar import eventually, free_port, is_listening

S3_KEYS = {"accessKey": "SIDECARKEY", "secretKey": "the-sidecars-own-secret"}
_ELSEWHERE = ["/usr/lib/rabbitmq/bin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]


def _program(name):
    path = os.pathsep.join([*_ELSEWHERE, os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


class Server:
    _as_nobody = ()

    def __init__(self, kind, folder):
        self.port, self._folder, self._process = free_port(), folder, None
        self._options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
        if os.geteuid() == 0:  # the databases refuse to run as root
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        self.url, self._command = getattr(self, f"_{kind}")()

    def _pgvector(self):
        if not (ROOT / ".tools/share/extension/vector.control").exists():
            pytest.skip("pgvector is not installed; make test installs it with micromamba")
        if "user" in self._options:  # the checkout may be below a folder that only root can enter
            del self._options["user"]
            self._as_nobody = [
                "setpriv",
                "--reuid=nobody",
                "--inh-caps=+dac_read_search",
                "--ambient-caps=+dac_read_search",
            ]
        return self._postgres(lambda name: ROOT / ".tools/bin" / name)

    def _postgres(self, _program=_program):
        data = self._folder / "data"
        subprocess.run(
            [*self._as_nobody, _program("initdb"), "-N", "-U", "postgres", "-A", "trust", data],
            check=True,
            **self._options,
        )
        command = [
            *self._as_nobody,
            _program("postgres"),
            "-D",
            data,
            "-F",
            "-p",
            str(self.port),
            "-k",
            self._folder,
            "-h",
            "127.0.0.1",
        ]
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres", command

    def _mysql(self):
        options = ["--no-defaults", f"--datadir={self._folder}/data", "--innodb-log-file-size=4M"]
        subprocess.run([_program("mariadb-install-db"), *options], check=True, **self._options)
        options += [f"--port={self.port}", "--bind-address=127.0.0.1", "--skip-grant-tables", "--socket=s"]
        return f"mysql://root@127.0.0.1:{self.port}/mysql", [_program("mariadbd"), *options]

    def _nats(self):
        rights = 'authorization {users: [{user: any, password: any, permissions: {subscribe: {deny: ["forbidden"]}}}]}'
        (self._folder / "nats.conf").write_text(f"listen: 127.0.0.1:{self.port}\nno_auth_user: any\n{rights}")
        return f"nats://127.0.0.1:{self.port}", [_program("nats-server"), "-c", "nats.conf"]

    def _redis(self):
        command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return f"redis://127.0.0.1:{self.port}", command

    def _s3(self):
        identity = {"name": "sidecar", "credentials": [S3_KEYS], "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._options.pop("user", None)
        self._options["env"] = {"HOME": str(self._folder)}
        ports = [
            f"-{each}.port{kind}={free_port()}" for each in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}"]
        options = [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
            "-s3",
            "-s3.config=s3.json",
            "-master.volumeSizeLimitMB=64",
        ]
        return f"http://127.0.0.1:{self.port}", [
            program("weed"),
            "server",
            *ports,
            *options,
            "-master.raftHashicorp",
            "-volume.max=100",
        ]

    def _amqp(self):
        settings = {"NODE_PORT": self.port, "DIST_PORT": free_port(), "NODENAME": f"test{self.port}@localhost"}
        settings |= dict.fromkeys(("MNESIA_BASE", "LOG_BASE"), self._folder)
        settings |= {"NODE_IP_ADDRESS": "127.0.0.1", "ENABLED_PLUGINS_FILE": self._folder / "plugins"}
        settings |= dict.fromkeys(("CONFIG_FILE", "CONF_ENV_FILE"), self._folder / "none.conf")
        self._options["env"] = {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
        self._options["env"] |= {"HOME": str(self._folder), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        return f"amqp://guest:guest@127.0.0.1:{self.port}/", [_program("rabbitmq-server")]

    async def start(self):
        self._process = subprocess.Popen(self._command, start_new_session=True, **self._options)
        await eventually(lambda: is_listening(self.port) or self._process.poll() is not None, 90)
        assert self._process.poll() is None, f"{self._command[0]} did not start"

    async def stop(self):
        if self._process:
            with suppress(ProcessLookupError):  # PostgreSQL's children are in groups of their own, and quit when told
                os.killpg(self._process.pid, signal.SIGQUIT if "postgres" in self.url else signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)
            await eventually(lambda: not is_listening(self.port))
        self._process = None


@asynccontextmanager
async def own_server(kind):
    with tempfile.TemporaryDirectory() as folder:
        server = await asyncio.to_thread(Server, kind, Path(folder))
        try:
            await server.start()
            yield server
        finally:
            await server.stop()
