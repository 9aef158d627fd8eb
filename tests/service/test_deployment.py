"""Each host must wait for the longest request before it kills the server."""

import runpy
import sys
from unittest.mock import MagicMock

import yaml

from boxwright.limits import ENV_PREFIX
from boxwright.service.settings import Settings
from tests.conftest import ROOT

DEFAULT_REQUEST_SECONDS = Settings().upload_seconds + Settings().job_seconds


def test_compose_grace_period_exceeds_longest_request():
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["boxwright"]
    assert int(service["stop_grace_period"].removesuffix("s")) > DEFAULT_REQUEST_SECONDS


def test_kubernetes_grace_period_exceeds_pre_stop_and_longest_request():
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    values = {item["name"]: item["value"] for item in container["env"] if "value" in item}
    settings = Settings(**{name.removeprefix(ENV_PREFIX).lower(): values[name] for name in values})
    _, pre_stop_seconds = container["lifecycle"]["preStop"]["exec"]["command"]
    request_seconds = settings.upload_seconds + settings.job_seconds
    assert pod["terminationGracePeriodSeconds"] > int(pre_stop_seconds) + request_seconds


def test_ray_grace_period_follows_settings(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", ray := MagicMock())
    monkeypatch.setenv("BOXWRIGHT_UPLOAD_SECONDS", "2000")
    monkeypatch.setenv("BOXWRIGHT_JOB_SECONDS", "1000")
    runpy.run_path(ROOT / "deploy/ray_serve.py")
    assert ray.serve.deployment.call_args.kwargs["graceful_shutdown_timeout_s"] > 3000
