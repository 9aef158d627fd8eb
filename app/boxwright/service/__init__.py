"""The HTTP service, created by `boxwright.service.app.create_app`."""
