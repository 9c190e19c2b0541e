import json
import shutil
import sys

from tests.support.sidecar import rule

PILLION = sys.executable, "-m", "pillion"
SERVER = """
import http.server, socket, sys, threading
def echo(port):
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    udp.bind(("::", port))
    threading.Thread(target=lambda: [udp.sendto(*udp.recvfrom(9)) for _ in iter(int, 1)], daemon=True).start()
echo(53), echo(443)
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6
    server_bind = lambda self: self.socket.bind(("::", 8000))
server = Server(None, http.server.SimpleHTTPRequestHandler)
print("ready", file=sys.stderr, flush=True)
server.serve_forever()
"""
PROBE = """
import json, socket
def tried(host, port):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM if port == 8000 else socket.SOCK_DGRAM) as s:
        s.settimeout(3)
        try:
            s.connect((host, port)); s.send(b"x"); port == 8000 or s.recv(9)
        except OSError as error:
            return "hung" if isinstance(error, TimeoutError) else "refused"
    return "open"
places = [(host, port) for host in ("10.9.0.1", "fd09::1") for port in (8000, 443, 53)] + [("127.0.0.1", 53)]
print(json.dumps(sorted({tried(*place) for place in places})))
"""


def test_only_the_sidecars_user_leaves_the_pod(network, sidecar):
    def ways_out(uid):
        return json.loads(network.run(network.pod, sys.executable, "-c", PROBE, uid=uid).stdout)

    for namespace in network.world, network.pod:
        network.start(namespace, sys.executable, "-c", SERVER, uid=0)
    assert ways_out(1000) == ["open"]
    assert "NET_ADMIN" in network.run(network.pod, *PILLION, "lockdown", uid=1000).stderr
    assert "skuid { 8118 } accept" in network.run(network.pod, *PILLION, "lockdown", "--print").stdout and ways_out(
        1000
    ) == ["open"]

    assert [network.run(network.pod, *PILLION, "lockdown").stderr for _ in range(2)] == ["", ""]
    network.run(network.pod, "ip", "neigh", "flush", "all")

    assert (ways_out(1000), ways_out(0), ways_out(8118)) == (["refused"], ["refused"], ["open"])
    sidecar.write(world=rule("http://10.9.0.1:8000/", "GET"))
    shutil.chown(sidecar.folder, 8118)
    network.start(network.pod, *PILLION, "run", "-c", sidecar.config, uid=8118)
    curl = "curl", "-fsSm5"
    assert network.run(network.pod, *curl, "-x", sidecar.proxy_url(), "http://10.9.0.1:8000/", uid=1000).returncode == 0
    assert network.run(network.world, *curl, "http://[fd09::2]:8000/").returncode == 0
