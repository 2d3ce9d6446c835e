"""Questions to Kiro that start no session and cost nothing."""

import asyncio
import re
from dataclasses import dataclass
from functools import cached_property

from ..contract.config import Engine
from ..contract.errors import ErrorCode, KiroError
from ..launch.site import Site
from ..process.capture import Output, capture
from ..process.tree import Exit
from ..transcript.redaction import printable
from . import failures, installation
from .shared_cache import SharedCache

PROBE_SECONDS = 20
Version = tuple[int, int, int]

_FEATURES = ("--auth-method", "stream-json")
_NO_SUCH_SUBCOMMAND = re.compile(r"(unrecognized|unknown|no such) (sub)?command:? ['\"`]?acp\b", re.I)
_ENGINE_NAMES: dict[Engine, tuple[str, ...]] = {"v2": ("v2", "rust"), "v3": ("v3", "kas")}


@dataclass(frozen=True)
class Help:
    """A subcommand's help text."""

    text: str

    def offers(self, flag: str) -> bool:
        """One of `_FEATURES`: a stored answer knows no others."""
        return flag in self.text

    @cached_property
    def engines(self) -> dict[Engine, str]:
        """Each engine on offer, and its name in this release. Empty if there is no such flag."""
        option = re.search(r"^\s*--agent-engine\b(.*?)(?=^\s*(?:-\w, )?--\w|\Z)", self.text, re.S | re.M)
        description = option[1] if option else ""
        # The prose has been wrong before; the parser's own list has not.
        listed = re.search(r"possible values:(.*?)(\]|\Z)", description, re.S | re.I)
        words = set(re.findall(r"\w+", listed[1] if listed else description))
        return {engine: name for engine, names in _ENGINE_NAMES.items() for name in reversed(names) if name in words}

    @property
    def essence(self) -> str:
        """A text that says the same to us. The whole is not stored, since help can quote the environment."""
        engines = f"--agent-engine [possible values: {', '.join(self.engines.values())}]"
        return "\n".join([engines, *filter(self.offers, _FEATURES)])


@dataclass(frozen=True)
class Release:
    version: Version | None
    acp: Help | None
    """None only if Kiro said outright that it has no such subcommand."""


_releases: SharedCache[Release] = SharedCache(5 * 60)
_chat_helps: SharedCache[Help] = SharedCache(5 * 60)


async def ask(site: Site, *arguments: str) -> Output:
    try:
        return await capture(site.command(*arguments), PROBE_SECONDS)
    except TimeoutError:
        raise KiroError(
            ErrorCode.PROBE_FAILED,
            f"`{site.program} {' '.join(arguments)}` did not answer in {PROBE_SECONDS} s",
            "Run it yourself as the user who runs the adapter, and see what it waits for.",
        ) from None
    except OSError as error:
        raise failures.cannot_start(site.executable, error) from None


async def release(site: Site, *, fresh: bool = False) -> Release:
    kiro = installation.identify(site)

    async def query() -> Release:
        match None if fresh else kiro.recall("release"):
            case {"version": [int(major), int(minor), int(patch)], "acp": str() | None as text}:
                return Release((major, minor, patch), None if text is None else Help(text))
        found = await _ask_for_release(site)
        kiro.remember("release", {"version": found.version, "acp": found.acp and found.acp.essence})
        return found

    return await _releases.get(kiro, query, fresh=fresh)


async def chat_help(site: Site, *, fresh: bool = False) -> Help:
    kiro = installation.identify(site)

    async def query() -> Help:
        if not fresh and isinstance(text := kiro.recall("chat"), str):
            return Help(text)
        found = Help(succeeded(await ask(site, "chat", "--help"), site, "chat --help"))
        kiro.remember("chat", found.essence)
        return found

    return await _chat_helps.get(kiro, query, fresh=fresh)


def forget() -> None:
    """Have the next run ask again."""
    _releases.clear()
    _chat_helps.clear()
    installation.forget_answers()


async def require_login(site: Site) -> None:
    """Comes before every `chat` command, which would otherwise start a login and wait for ever."""
    answer = await ask(site, "whoami", "--format", "json")
    if re.search(r'"account"\s*:\s*null|not logged in', answer.text, re.I):
        raise KiroError(ErrorCode.NOT_LOGGED_IN, "Kiro is not signed in", failures.LOGIN_REMEDY)
    succeeded(answer, site, "whoami")


def succeeded(output: Output, site: Site, asked: str) -> str:
    text = printable(output.text)
    if output.status == 0:
        return text
    if (known := failures.classify(text)) and known.code.concerns_account:
        raise known
    raise KiroError(
        ErrorCode.PROBE_FAILED,
        f"`{site.program} {asked}` {Exit(output.status)}: {text or 'no output'}",
        "Run it yourself as the user who runs the adapter. Kiro 2.x also needs kiro-cli-chat on PATH.",
    )


async def _ask_for_release(site: Site) -> Release:
    version = asyncio.create_task(ask(site, "--version"))
    try:
        acp = await ask(site, "acp", "--help")
        has_no_acp = acp.status != 0 and _NO_SUCH_SUBCOMMAND.search(printable(acp.text))
        acp_help = None if has_no_acp else Help(succeeded(acp, site, "acp --help"))
        return Release(_version_in((await version).stdout), acp_help)
    finally:
        version.cancel()
        await asyncio.gather(version, return_exceptions=True)


def _version_in(text: str) -> Version | None:
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None
