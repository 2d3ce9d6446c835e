"""The launcher, which answers in place of either engine when nobody is signed in."""

from ..errors import RpcError
from .engine import Engine, Handler
from .v2 import greeting

MESSAGE = (
    "Authentication required. Not logged in. Set the KIRO_API_KEY environment variable or run "
    "`kiro-cli login` first. Then reconnect to start the Kiro agent."
)


class SignedOutEngine(Engine):
    name = "launcher"

    def handlers(self) -> dict[str, Handler]:
        return {"initialize": lambda request: request.respond(greeting(self.world, signed_in=False))}

    def unknown_method(self, method: str) -> RpcError:
        return RpcError({"code": -32000, "message": MESSAGE})

    def unknown_session(self, session_id: str) -> RpcError:
        return self.unknown_method("session/prompt")
