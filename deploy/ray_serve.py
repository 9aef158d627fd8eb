"""The same app on Ray Serve. From this directory: serve run ray_serve:app"""

from ray import serve

from boxwright.service.app import create_app
from boxwright.service.settings import Settings

deployment = serve.deployment(
    name="boxwright",
    num_replicas=2,
    max_ongoing_requests=64,  # each replica does its own admission control
    # By default Ray kills a replica 20 s after it starts to drain.
    graceful_shutdown_timeout_s=Settings.from_environment().shutdown_seconds + 10,
)
app = deployment(serve.ingress(lambda: create_app())()).bind()
