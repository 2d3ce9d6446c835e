"""Can this agent run? Every check that spends no credit and leaves no file."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .contract.config import AUTO_MODEL, AgentConfig
from .contract.config_reader import EFFORT_KEYS, check_extra_args, read_config, read_effort
from .contract.errors import ErrorCode, KiroError, storage_error
from .contract.events import Warn
from .contract.reports import Check, Level, SelfTestReport
from .contract.request import AgentContext
from .contract.route import Route
from .credits.ledger import Ledger
from .files import state_dir
from .kiro import probes
from .kiro.account import balance_for
from .kiro.models import live_models, settle_model
from .kiro.route import choose_route
from .launch.blueprint import Blueprint, BlueprintInputs, Instructions, build_blueprint, read_instructions
from .launch.endpoint import agent_endpoint
from .launch.environment import SET_IN_EVERY_RUN, agent_variables
from .launch.fence import check_fence
from .launch.mcp import gather_servers
from .launch.secrets import redactor_for
from .launch.site import Site, find_site
from .launch.skills import load_skills
from .profiles.reach import can_use_lent_tools, has_shell
from .profiles.source import MissingBaseAgentError, read_source
from .profiles.store import left_by_typescript_adapter

_SUBJECT_OF = {ErrorCode.NOT_LOGGED_IN: "login", ErrorCode.KIRO_MISSING: "command"}
_GENERAL_HINT = "The agent can run as it is. Change the setting or file named here to clear this."


async def run_selftest(context: AgentContext) -> SelfTestReport:
    test = _SelfTest(context)
    await test.run()
    return SelfTestReport(checks=test.checks)


class _SelfTest:
    def __init__(self, context: AgentContext) -> None:
        self.context = context
        self.checks: list[Check] = []
        self._redactor = redactor_for(context)

    async def run(self) -> None:
        """A check that fails skips only those that depend on it."""
        config = self._check_settings()
        if config is None:
            return
        self._check_state_folder()
        site = self._check_site(config)
        if site is None:
            return
        parts = self._check_files(config, site)
        route = await self._check_kiro(config, site, parts)
        blueprint = self._check_profile(config, site, route, parts) if route and parts else None
        if route and config.is_fenced:
            with self._checking("fence"):
                self._report("fence", await check_fence(config, site))
        if route and await self._check_login(site):
            await asyncio.gather(self._check_model(config, site, blueprint), self._check_balance())

    def _check_settings(self) -> AgentConfig | None:
        with self._checking("target"):
            self.context.refuse_remote()
            self._report("target", "Kiro runs on this machine.")
        if self.checks[-1].level == "error":
            return None
        config, effort = None, read_effort(self.context.config)
        with self._checking("config"):
            without_effort = {key: value for key, value in self.context.config.items() if key not in EFFORT_KEYS}
            config = read_config(without_effort, self._warner("config"))
            self._report("config", "The settings are valid.")
        if effort and effort.problem:
            self._report("effort", effort.problem, "error", f"Choose one of those, or clear {effort.key}.")
        else:
            self._report("effort", f"Effort: {effort.value if effort else 'the default of the model'}.")
        if config:
            with self._checking("extra_args"):
                check_extra_args(config)
                self._report("extra_args", "extraArgs holds no reserved flag.")
        return config

    def _check_state_folder(self) -> None:
        with self._checking("state_dir"):
            _require_writable(state_dir())
            Ledger(state_dir()).cool_down("")
            self._report("state_dir", f"The credit ledger is kept in {state_dir()}.")

    def _check_site(self, config: AgentConfig) -> Site | None:
        with self._checking("endpoint"):
            agent_env = agent_variables(config.env, self._warner("config"))
            endpoint = agent_endpoint(os.environ, agent_env, self._warner("endpoint"))
            self._report("endpoint", f"The agent reaches Paperclip at {endpoint}.")
            with self._checking("cwd"):
                site = find_site(config, None, lambda _: None)
                folder = f"Without a workspace, the agent works in {site.cwd}."
                self._report("cwd", folder if config.cwd else "The working folder comes with each task.")
                return site
        return None

    def _check_files(self, config: AgentConfig, site: Site) -> BlueprintInputs | None:
        instructions = self._check_instructions(config, site)
        known = "paperclipRuntimeSkills" in self.context.config
        skills = load_skills(self.context.config, self._warner("skills")) if known else []
        listed = f"Skills: {', '.join(skill.key for skill in skills) or 'none'}."
        self._report("skills", listed if known else "Paperclip supplies the skills in each run.")
        if leftovers := left_by_typescript_adapter(site.agent_folders):
            message = f"The TypeScript adapter left profiles that may hold tokens: {', '.join(map(str, leftovers))}"
            self._report("old_profiles", message, "warn", "Delete them. This adapter removes only its own.")
        with self._checking("profile"):
            try:
                source = read_source(config, site.cwd, site.kiro_home)
            except MissingBaseAgentError as error:
                if config.cwd:
                    raise
                self._report("profile", f"{error.cause} Runs fail unless their workspace has it.", "warn", error.remedy)
                return None
            with self._checking("mcp"):
                servers = gather_servers(
                    source, [], site, dict.fromkeys(SET_IN_EVERY_RUN, "") | dict(site.env), self._warner("mcp")
                )
                self._redactor.add(servers.secrets(site.env))
                names = ", ".join([*servers.names, "those that Paperclip supplies"])
                self._report("mcp", f"MCP servers: {names}. Only a run shows whether they start.")
                return None if instructions is None else BlueprintInputs(source, instructions, skills, servers)
        return None

    def _check_instructions(self, config: AgentConfig, site: Site) -> Instructions | None:
        path = config.instructions_file_path
        if path and not (os.path.isabs(path) or config.instructions_root_path or config.cwd):
            self._report("instructions", f"The instructions are read from {path} in each task's workspace.")
            return Instructions()
        with self._checking("instructions"):
            instructions = read_instructions(config, site)
            self._report("instructions", f"The instructions are in {path}." if path else "No instructions file is set.")
            return instructions
        return None

    async def _check_kiro(self, config: AgentConfig, site: Site, parts: BlueprintInputs | None) -> Route | None:
        with self._checking("command"):
            executable = site.executable
            with self._checking("lane"):
                route = await choose_route(
                    config, site, prefers_v3=bool(parts and parts.source.v3_only_fields), fresh=True
                )
                version = ".".join(map(str, route.version or ["unknown"]))
                self._report("command", f"Kiro is {executable}, version {version}.")
                self._report("lane", f"Runs use the {route.lane} lane and Kiro's {route.engine} engine.")
                if config.engine == "auto" and route.lane == "cli":
                    self._report("lane", "This Kiro has no ACP, so headless chat is used.", "warn", "Update Kiro.")
                return route
        return None

    def _check_profile(self, config: AgentConfig, site: Site, route: Route, parts: BlueprintInputs) -> Blueprint | None:
        if config.permission_mode == "approve-all" and config.trust_tools is not None:
            message = "trustTools restricts nothing under approve-all: every other tool is approved too."
            self._report("permissions", message, "warn", "Use a stricter permissionMode, or the profile's tools.")
        with self._checking("profile"):
            _require_writable(site.agent_folders[1])
            blueprint = build_blueprint(config, site, route, parts, self._warner("profile"))
            self._report("profile", f"The agent starts from {parts.source.origin}. Each run checks that Kiro loads it.")
            if blueprint.requires_mcp and not parts.servers.any_from_operator:
                self._report("mcp", "requireMcpStartup is on, so a run fails unless Paperclip gives it a connection.")
            if not has_shell(config, parts.source) and not can_use_lent_tools(config, parts.source):
                self._report(
                    "reporting",
                    "The agent could not report to Paperclip: it may use neither the shell nor Paperclip's MCP tools.",
                    "warn",
                    "Give the profile at least one tool, such as read, and no rule that denies all MCP tools.",
                )
            return blueprint
        return None

    async def _check_login(self, site: Site) -> bool:
        with self._checking("login"):
            await probes.require_login(site)
            by_key = " Kiro does not check KIRO_API_KEY until it is used." if site.env.get("KIRO_API_KEY") else ""
            self._report("login", f"Kiro is signed in.{by_key}")
            return True
        return False

    async def _check_model(self, config: AgentConfig, site: Site, blueprint: Blueprint | None) -> None:
        wanted = blueprint.model if blueprint else config.model
        try:
            listed = [model.id for model in await live_models(site, fresh=True)]
        except KiroError as error:
            level: Level = "info" if wanted == AUTO_MODEL else "warn"
            self._report("model", f"The model {wanted} was not checked. {error.cause}", level, error.remedy)
            return
        with self._checking("model"):
            model = settle_model(wanted, listed, self._warner("model"), is_the_profiles=config.model == AUTO_MODEL)
            self._report("model", f"Model: {model}, of {len(listed)} that Kiro lists.")

    async def _check_balance(self) -> None:
        try:
            balance = await balance_for(self.context, fresh=True)
        except KiroError as error:
            self._report("balance", f"The balance is unavailable, so runs may go unpriced. {error.cause}")
            return
        if balance.room == 0:
            self._report("balance", f"{balance}.", "warn", "Further runs cost money, or wait for the reset.")
        else:
            self._report("balance", f"{balance}.")

    @contextmanager
    def _checking(self, subject: str) -> Iterator[None]:
        try:
            yield
        except KiroError as error:
            self._report(_SUBJECT_OF.get(error.code, subject), error.cause, "error", error.remedy)

    def _warner(self, subject: str) -> Warn:
        return lambda message: self._report(subject, message, "warn", _GENERAL_HINT)

    def _report(self, subject: str, message: str, level: Level = "info", hint: str | None = None) -> None:
        clean = self._redactor.excerpt
        self.checks.append(
            Check(
                code=f"kiro_{subject}",
                level=level,
                message=clean(message, 2000),
                hint=hint and clean(hint, 2000),
            )
        )


def _require_writable(folder: Path) -> None:
    """Tries the nearest folder that exists, so as not to make one."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(b"x")
    except OSError as error:
        raise storage_error(f"write to {folder}", error) from None
