"""Questions to Kiro that start no session and cost nothing."""

import asyncio
import os
import re
from dataclasses import dataclass

from ..contract.config import Engine
from ..contract.errors import ErrorCode, KiroError
from ..launch.site import Site
from ..process.capture import Output, capture
from ..transcript.redaction import printable
from . import failures
from .shared_cache import SharedCache

PROBE_SECONDS = 20
Version = tuple[int, int, int]

_NO_SUCH_SUBCOMMAND = re.compile(r"(unrecognized|unknown|no such) (sub)?command:? ['\"`]?acp\b", re.I)
_ENGINE_NAMES: dict[Engine, tuple[str, ...]] = {"v2": ("v2", "rust"), "v3": ("v3", "kas")}


@dataclass(frozen=True)
class Help:
    """A subcommand's help text."""

    text: str

    def offers(self, flag: str) -> bool:
        return flag in self.text

    @property
    def engines(self) -> dict[Engine, str]:
        """Each engine on offer, and its name in this release. Empty if there is no such flag."""
        option = re.search(r"^\s*--agent-engine\b(.*?)(?=^\s*(?:-\w, )?--\w|\Z)", self.text, re.S | re.M)
        description = option[1] if option else ""
        # The prose has been wrong before; the parser's own list has not.
        listed = re.search(r"possible values:(.*?)(\]|\Z)", description, re.S | re.I)
        words = set(re.findall(r"\w+", listed[1] if listed else description))
        return {engine: name for engine, names in _ENGINE_NAMES.items() for name in reversed(names) if name in words}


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
    async def query() -> Release:
        version = asyncio.create_task(ask(site, "--version"))
        try:
            acp = await ask(site, "acp", "--help")
            has_no_acp = acp.status != 0 and _NO_SUCH_SUBCOMMAND.search(printable(acp.text))
            acp_help = None if has_no_acp else Help(succeeded(acp, site, "acp --help"))
            return Release(_version_in((await version).stdout), acp_help)
        finally:
            version.cancel()
            await asyncio.gather(version, return_exceptions=True)

    return await _releases.get(_installation(site), query, fresh=fresh)


async def chat_help(site: Site) -> Help:
    async def query() -> Help:
        return Help(succeeded(await ask(site, "chat", "--help"), site, "chat --help"))

    return await _chat_helps.get(_installation(site), query)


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
    if (known := failures.classify(text)) and known.code is ErrorCode.NOT_LOGGED_IN:
        raise known
    raise KiroError(
        ErrorCode.PROBE_FAILED,
        f"`{site.program} {asked}` failed with status {output.status}: {text or 'no output'}",
        "Run it yourself as the user who runs the adapter. Kiro 2.x also needs kiro-cli-chat on PATH.",
    )


def _installation(site: Site) -> object:
    """Kiro updates itself in place, and `KIRO_*` variables can change what it offers."""
    settings = sorted((name, value) for name, value in site.env.items() if name.startswith("KIRO_"))
    return site.executable, os.stat(site.executable).st_mtime_ns, site.env["PATH"], tuple(settings)


def _version_in(text: str) -> Version | None:
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None
