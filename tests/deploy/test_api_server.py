"""The manifests are applied to a real Kubernetes API server. It has no nodes, so it starts no pod."""

import json
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.needs import ROOT, program
from tests.support.sidecar import eventually, free_port

DEPLOY = ROOT / "deploy"


@pytest.fixture
async def kubectl():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (folder / "key").write_bytes(key.private_bytes(*pem))
        (folder / "tokens").write_text("secret,admin,1,system:masters\n")
        store, port = f"http://127.0.0.1:{free_port()}", free_port()
        for name, options in {
            "etcd": f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{free_port()} --unsafe-no-fsync",
            "kube-apiserver": f"--etcd-servers={store} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --cert-dir=. --token-auth-file=tokens --allow-privileged"
            " --endpoint-reconciler-type=none --service-account-issuer=https://cluster.example --service-account-key-file=key --service-account-signing-key-file=key --service-cluster-ip-range=10.96.0.0/24",
        }.items():
            process = subprocess.Popen([program(name), *options.split()], cwd=folder, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
        command = f"{program('kubectl')} -s https://127.0.0.1:{port} --token secret --insecure-skip-tls-verify --cache-dir {folder}".split()

        def run(arguments, manifests=""):
            return subprocess.run([*command, *arguments.split()], input=manifests, capture_output=True, text=True)

        await eventually(lambda: "ok" in run("get --raw /readyz").stdout and run("get ns default").stdout, 90)
        yield run


def built(tmp_path, workload, more=()):
    example = shutil.copytree(DEPLOY / "kustomize", tmp_path / "copy", dirs_exist_ok=True) / "example"
    (example / "deployment.yaml").write_text(yaml.safe_dump(workload))
    kustomization = yaml.safe_load((example / "kustomization.yaml").read_text())
    kustomization["components"] += more
    (example / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return subprocess.run([program("kustomize"), "build", example], capture_output=True, text=True)


def workload(kind, version="apps/v1", **pod):
    root = {"name": "bot", "image": "bot", "securityContext": {"runAsUser": 0, "runAsNonRoot": False}}
    labels = {"app": kind.lower()}
    spec = {"template": {"metadata": {"labels": labels}, "spec": {"containers": [root], "hostNetwork": True, **pod}}}
    spec |= {"selector": {"matchLabels": labels}} if version == "apps/v1" else {}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "bot"}, "spec": spec}


async def test_the_api_server_takes_every_manifest_and_no_workload_escapes(kubectl, tmp_path):
    def applied(manifests):
        ran = kubectl("apply --validate=strict -o json -f -", manifests)
        assert ran.returncode == 0, ran.stderr
        return {(each["kind"], each["metadata"]["name"]): each for each in json.loads(ran.stdout)["items"]}

    for each in (
        workload("Deployment"),
        workload("StatefulSet"),
        workload("DaemonSet"),
        workload("Job", "batch/v1", restartPolicy="Never"),
    ):
        pod = applied(built(tmp_path, each).stdout)[each["kind"], "bot"]["spec"]["template"]["spec"]
        containers = pod["initContainers"] + pod["containers"]
        assert [(it["name"], it["securityContext"]["runAsNonRoot"]) for it in containers] == [
            ("pillion-lockdown", False),
            ("pillion", True),
            ("bot", True),
        ]
        assert (
            not pod.get("hostNetwork")
            and {"name": "no_proxy", "value": "localhost,127.0.0.1,::1"} in containers[2]["env"]
        )

    kept = applied(built(tmp_path, workload("Deployment"), ["../persistent"]).stdout)["Deployment", "bot"]["spec"]
    assert kept["strategy"] == {"type": "Recreate"} and kept["template"]["spec"]["securityContext"]["fsGroup"] == 8118
    assert {"name": "pillion-data", "persistentVolumeClaim": {"claimName": "pillion-data"}} in kept["template"]["spec"][
        "volumes"
    ]

    listeners = "config.admin.listen=[::]:9000,config.grpc.listen=[::]:8120,config.postgres.listen=[::]:5432"
    chart = applied(
        subprocess.check_output(
            [program("helm"), "template", "gate", DEPLOY / "helm/pillion", "--set", listeners], text=True
        )
    )
    assert [each["port"] for each in chart["Service", "gate"]["spec"]["ports"]] == [8118, 8120, 5432]
    assert yaml.safe_load(chart["ConfigMap", "gate-config"]["data"]["sidecar.yaml"])["admin"] == {"listen": "[::]:9000"}
    assert (
        chart["StatefulSet", "gate"]["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"]
        == 9000
    )


@pytest.mark.parametrize(("kind", "version"), [("CronJob", "batch/v1"), ("Pod", "v1")])
def test_a_kind_that_cannot_be_guarded_fails_the_build(tmp_path, kind, version):
    bare = {"apiVersion": version, "kind": kind, "metadata": {"name": "bot"}}

    assert "Pillion cannot guard this kind" in built(tmp_path, bare).stderr
    assert built(tmp_path, bare | {"metadata": {"name": "bot", "labels": {"pillion": "skip"}}}).returncode == 0
