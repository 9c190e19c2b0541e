"""The manifests are rendered, validated, and then acted out: their mounts become folders, and their commands run."""

import json
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from tests.support.keys import key_pair
from tests.support.needs import ROOT, program

DEPLOY = ROOT / "deploy"


def rendered(*command):
    documents = list(filter(None, yaml.safe_load_all(subprocess.check_output([program(command[0]), *command[1:]]))))
    for document in documents:
        kubernetes_validate.validate(document, "1.33", strict=True)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def started(network, root, arguments, env=None):
    """As uid 8118, which can write only where a volume is mounted, with every path moved below `root`."""
    for config in root.rglob("sidecar.yaml"):
        text = config.read_text()
        for top in "/etc/pillion", "/var/lib/pillion", "/run/pillion":
            text = text.replace(top, f"{root}{top}")
        config.write_text(text)
    arguments = [f"{root}{each}" if each.startswith("/") else each for each in arguments]
    return network.start(network.pod, sys.executable, "-m", "pillion", *arguments, uid=8118, env=env)


def act_out(network, root, objects, pod, container, secrets=None):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        volume, folder = volumes.get(mount["name"], {}), root / mount["mountPath"][1:]
        folder.mkdir(parents=True)
        files = objects["ConfigMap", volume["configMap"]["name"]]["data"] if "configMap" in volume else {}
        for name, text in (secrets if "secret" in volume else files).items():
            (folder / name).write_text(text)
        if not mount.get("readOnly"):
            shutil.chown(folder, 8118)
    process = started(network, root, container["args"])
    for probe in (container[f"{name}Probe"]["httpGet"] for name in ("startup", "readiness", "liveness")):
        for address in "10.9.0.2", "[fd09::2]":
            url = f"{probe.get('scheme', 'http')}://{address}:{probe['port']}{probe['path']}"
            assert network.run(network.world, "curl", "-fskm5", url).returncode == 0
    assert container["securityContext"].items() >= {"runAsUser": 8118, "readOnlyRootFilesystem": True}.items()
    return process


def test_the_component_guards_a_deployment_that_knows_nothing_of_it(network, tmp_path):
    objects = rendered("kustomize", "build", DEPLOY / "kustomize" / "example")
    pod = objects["Deployment", "support-bot"]["spec"]["template"]["spec"]
    (lockdown, sidecar), [agent] = pod["initContainers"], pod["containers"]
    env = {each["name"]: each["value"] for each in agent["env"]}

    assert network.run(network.pod, sys.executable, "-m", "pillion", *lockdown["args"]).returncode == 0
    process = act_out(network, tmp_path, objects, pod, sidecar)

    env["CURL_CA_BUNDLE"] = env["SSL_CERT_FILE"] = f"{tmp_path}{env['SSL_CERT_FILE']}"
    answer = network.run(network.pod, "curl", "-s", "https://unlisted.example/", uid=1000, env=env)
    assert json.loads(answer.stdout)["detail"].startswith("No rule lets agent")
    assert sidecar["restartPolicy"] == "Always" and [each["name"] for each in agent["volumeMounts"]] == [
        "pillion-bundle"
    ]
    assert pod["securityContext"]["runAsNonRoot"] and agent["securityContext"]["allowPrivilegeEscalation"] is False
    assert "PRIVATE KEY" not in (tmp_path / "run/pillion/ca-bundle.pem").read_text()
    process.terminate()
    assert process.wait(20) == 0


def test_the_component_takes_a_config_of_ones_own_and_goes_ahead_of_other_init_containers(tmp_path):
    example = shutil.copytree(DEPLOY / "kustomize", tmp_path / "copy") / "example"
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "pillion-config"}}
    (example / "config.yaml").write_text(yaml.safe_dump(config | {"data": {"sidecar.yaml": "version: 1"}}))
    for name, more in (
        ("kustomization.yaml", "patches: [{path: config.yaml}]\n"),
        ("deployment.yaml", "      initContainers: [{name: migrate, image: migrate}]\n"),
    ):
        (example / name).write_text((example / name).read_text() + more)

    objects = rendered("kustomize", "build", example)

    pod = objects["Deployment", "support-bot"]["spec"]["template"]["spec"]
    assert objects["ConfigMap", "pillion-config"]["data"] == {"sidecar.yaml": "version: 1"}
    assert [each["name"] for each in pod["initContainers"]] == ["pillion-lockdown", "pillion", "migrate"]


def test_the_chart_starts_a_gateway_with_tls(network, tmp_path, upstream_ca):
    chart = "helm", "template", "gate", DEPLOY / "helm" / "pillion"
    objects = rendered(
        *chart,
        "--set",
        "tlsSecret=tls,serviceAccountName=gate,filesSecret=more",
        "--set",
        "config.tls.upstream_ca=/etc/pillion/files/tls.crt",
    )
    pod = objects["StatefulSet", "gate"]["spec"]["template"]["spec"]
    pair = key_pair(upstream_ca, tmp_path, "10.9.0.2")
    secrets = {name: (tmp_path / pair[key]).read_text() for name, key in (("tls.crt", "cert"), ("tls.key", "key_file"))}

    act_out(network, tmp_path, objects, pod, pod["containers"][0], secrets)

    assert pod["automountServiceAccountToken"] and pod["serviceAccountName"] == "gate"
    [port] = objects["Service", "gate"]["spec"]["ports"]
    assert (
        "unknown_agent"
        in network.run(network.world, "curl", "-sk", f"https://10.9.0.2:{port['port']}/capabilities").stdout
    )
    with pytest.raises(subprocess.CalledProcessError):
        rendered(*chart, "--set", "replicas=2")


def test_the_compose_file_starts_the_sidecar_for_its_agent(network, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "agent-token"), monkeypatch.setenv("PILLION_TOKEN", "operator-token")
    command = program("docker-compose"), "-f", DEPLOY / "compose" / "compose.yaml", "config", "--format", "json"
    services = json.loads(subprocess.check_output(command))["services"]
    for volume in services["pillion"]["volumes"]:
        folder = tmp_path / volume["target"][1:]
        shutil.copytree(volume["source"], folder) if volume["type"] == "bind" else (
            folder.mkdir(parents=True),
            shutil.chown(folder, 8118),
        )

    started(network, tmp_path, services["pillion"]["command"], services["pillion"]["environment"])

    proxy = services["agent"]["environment"]["http_proxy"].replace("@pillion", "@10.9.0.2")
    assert "No rule lets agent" in network.run(network.world, "curl", "-sx", proxy, "http://unlisted.example/").stdout
    assert network.run(network.pod, sys.executable, *services["pillion"]["healthcheck"]["test"][2:]).returncode == 0
