"""The session parameters that a host stores between runs, and their codec."""

from dataclasses import dataclass

from .loose import Json, amount_at, text_at

_ID_KEYS = ("acpSessionId", "sessionId", "agentSessionId", "runtimeSessionName")


class SessionCodec:
    """Round-trips both lanes' parameters, keeping the fields that it does not know."""

    def deserialize(self, stored: object) -> Json | None:
        return dict(stored) if isinstance(stored, dict) and self.display_id(stored) else None

    def serialize(self, params: Json | None) -> Json | None:
        return self.deserialize(params)

    def display_id(self, params: Json | None) -> str | None:
        return next(filter(None, (text_at(params, key).strip() for key in _ID_KEYS)), None)


@dataclass(frozen=True)
class HistoryMark:
    """How much of a host's conversation a session has seen. Digests only: no text is stored."""

    count: int = 0
    digest: str = ""
    last_exchange: tuple[str, ...] = ()
    """The last prompt, then each form in which a host may have kept its reply."""


@dataclass(frozen=True)
class SavedSession:
    session_id: str
    lane: str
    cwd: str
    fingerprint: str
    interrupted: bool = False
    history: HistoryMark | None = None
    model: str = ""
    effort: str = ""
    """Kiro keeps both with the session, so a setting that has been cleared since must be undone."""
    unexplained_failures: int = 0
    """The latest turns in a row that failed with a text that we do not know."""

    @classmethod
    def from_params(cls, params: Json | None) -> "SavedSession | None":
        acp_id = text_at(params, "acpSessionId") or text_at(params, "agentSessionId")
        session_id = acp_id or text_at(params, "sessionId")
        if params is None or not session_id:
            return None
        count = amount_at(params, "history", "count")
        return cls(
            session_id=session_id,
            lane="acp" if acp_id else "cli",
            cwd=text_at(params, "cwd"),
            fingerprint=text_at(params, "configFingerprint"),
            model=text_at(params, "chosenModel"),
            effort=text_at(params, "chosenEffort"),
            unexplained_failures=int(amount_at(params, "unexplainedFailures") or 0),
            interrupted=params.get("interrupted") is True,
            history=None
            if count is None
            else HistoryMark(
                int(count),
                text_at(params, "history", "digest"),
                tuple(text_at(params, "history", "lastExchange").split()),
            ),
        )

    def to_params(self, session_key: str) -> Json:
        params: Json = {"cwd": self.cwd, "configFingerprint": self.fingerprint}
        if self.lane == "acp":
            params |= {
                "sessionKey": session_key,
                "acpSessionId": self.session_id,
                "agentSessionId": self.session_id,
                "runtimeSessionName": self.session_id,
                "mode": "persistent",
            }
        else:
            params["sessionId"] = self.session_id
        optional = {
            "interrupted": self.interrupted,
            "chosenModel": self.model,
            "chosenEffort": self.effort,
            "unexplainedFailures": self.unexplained_failures,
        }
        params |= {key: value for key, value in optional.items() if value}
        if self.history:
            params["history"] = {
                "count": self.history.count,
                "digest": self.history.digest,
                "lastExchange": " ".join(self.history.last_exchange),
            }
        return params
