"""A resident Python process for a host that loads only JavaScript. `client.js` is the other end."""

from importlib import resources

from .serving import Call, Service, serve

__all__ = ["Call", "Service", "client_script", "serve"]


def client_script() -> bytes:
    """What an installer writes beside its host's JavaScript."""
    return (resources.files(__package__) / "client.js").read_bytes()
