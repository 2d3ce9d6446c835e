"""The balance when no ACP process is running: for the CLI lane, the self-test and the quota window."""

import asyncio
from datetime import UTC, datetime

from ..contract.config import AgentConfig
from ..contract.errors import ErrorCode, KiroError
from ..contract.request import AgentContext
from ..credits.balance import Balance
from ..launch.secrets import redactor_for
from ..launch.site import Site, site_of
from ..rpc import RpcError
from . import failures, probes
from .acp.connection import Connection
from .acp.dialects import dialect_for
from .route import choose_route
from .shared_cache import SharedCache
from .usage import balance_from_text

# Before this, v2 printed no figures. v3, which an unnamed engine may be, takes /usage as a paid prompt.
_V2_PRINTS_USAGE = (2, 21, 4)
# Paperclip gives a quota query 20 s.
_LONGEST_READ_SECONDS = 15

_balances: SharedCache[Balance] = SharedCache(60)


async def balance_for(context: AgentContext, *, fresh: bool = False) -> Balance:
    """Bounded in time, and its errors are fit to show."""
    try:
        async with asyncio.timeout(_LONGEST_READ_SECONDS):
            return await account_balance(site_of(context), fresh=fresh)
    except KiroError as error:
        raise KiroError(error.code, redactor_for(context).excerpt(error.cause, 2000), error.remedy) from None
    except OSError as error:
        raise _no_balance(error.strerror or f"no answer in {_LONGEST_READ_SECONDS} s") from None


async def account_balance(site: Site, *, fresh: bool = False) -> Balance:
    async def query() -> Balance:
        balance = await _read(site)
        if balance is None:
            raise KiroError(
                ErrorCode.PROBE_FAILED,
                "Kiro did not report a balance",
                "See what /usage shows in `kiro-cli chat`.",
            )
        return balance

    return await _balances.get((site.executable, site.account, site.kiro_home), query, fresh=fresh)


async def _read(site: Site) -> Balance | None:
    release = await probes.release(site)
    if release.acp and (balance := await _over_acp(site)):
        return balance
    engines = (await probes.chat_help(site)).engines
    v2_answers = "v2" in engines and (release.version or (0, 0, 0)) >= _V2_PRINTS_USAGE
    if not v2_answers and (release.acp or "v3" in engines):
        return None
    await probes.require_login(site)
    flags = [f"--agent-engine={engines['v2']}"] if v2_answers else []
    with site.in_empty_home() as empty:
        report = await probes.ask(empty, "chat", "--no-interactive", *flags, "/usage")
    return balance_from_text(report.text, datetime.now(UTC).date())


async def _over_acp(site: Site) -> Balance | None:
    route = await choose_route(AgentConfig(engine="acp"), site)
    with site.in_empty_home() as empty:
        connection = Connection(empty.command("acp", *route.engine_flags))
        try:
            await connection.started()
            dialect = dialect_for(await connection.initialize())
            return await dialect.balance_without_session(connection, empty.cwd)
        except RpcError as error:
            if (failure := failures.from_rpc(error)).code.concerns_account:
                raise failure from None
            return None
        finally:
            await connection.stop(0)


def _no_balance(reason: str) -> KiroError:
    cause = f"Kiro did not report a balance: {reason}"
    return KiroError(ErrorCode.PROBE_FAILED, cause, "See what /usage shows in `kiro-cli chat`.")
