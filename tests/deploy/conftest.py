import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.needs import program


class Network:
    """Two network namespaces of the test's own, `pod` and `world`, joined by one link."""

    def __init__(self, stack):
        self._stack = stack
        self.pod, self.world = (f"pillion-{name}-{os.urandom(3).hex()}" for name in ("pod", "world"))
        for name in self.pod, self.world:
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        subprocess.run(f"ip -n {self.pod} link add eth0 type veth peer eth0 netns {self.world}".split(), check=True)
        for name, host in (self.pod, 2), (self.world, 1):
            script = f"link set lo up\nlink set eth0 up\naddr add 10.9.0.{host}/24 dev eth0\naddr add fd09::{host}/64 dev eth0 nodad"
            subprocess.run(["ip", "-n", name, "-batch", "-"], input=script, text=True, check=True)

    def command(self, namespace, *command, uid=0):
        # It keeps the right to read, since the interpreter may lie in root's home.
        read = "+dac_read_search"
        user = [
            "setpriv",
            f"--reuid={uid}",
            f"--regid={uid}",
            "--clear-groups",
            f"--inh-caps={read}",
            f"--ambient-caps={read}",
        ]
        return ["ip", "netns", "exec", namespace, *(user if uid else []), *map(str, command)]

    def run(self, namespace, *command, uid=0, env=None):
        return subprocess.run(
            self.command(namespace, *command, uid=uid),
            capture_output=True,
            text=True,
            timeout=60,
            env=os.environ | (env or {}),
        )

    def start(self, namespace, *command, uid=0, env=None, until="ready"):
        process = subprocess.Popen(
            self.command(namespace, *command, uid=uid), stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
        )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        said = ""
        while until not in said:
            said += process.stderr.readline() or pytest.fail(said)
        return process


@pytest.fixture
def network():
    program("ip"), program("nft")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root")
    with ExitStack() as stack:
        yield Network(stack)
