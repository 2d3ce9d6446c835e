"""The whole of one launch, ready for either lane."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..contract.config import AgentConfig
from ..contract.loose import list_at, text_at
from ..contract.request import Controls, ExecutionContext
from ..contract.route import Route
from ..contract.session import SavedSession
from ..process.tree import Command
from ..profiles import store
from ..profiles.source import Source
from ..tools.lending import lend_tools
from ..transcript.run_log import RunLog
from .blueprint import Blueprint, Parts, draw_up, read_instructions
from .environment import with_run_variables
from .history import unseen_messages
from .mcp import McpServers, gather_servers, require_a_server
from .placement import profile_folder
from .prompt import Prompts, build_prompts
from .site import Site
from .skills import load_skills


@dataclass(frozen=True)
class Launch:
    config: AgentConfig = field(repr=False)
    site: Site
    route: Route
    blueprint: Blueprint
    env: Mapping[str, str] = field(repr=False)
    profile: store.Profile = field(repr=False)
    profile_folder: Path
    servers: McpServers = field(repr=False)
    additional_folders: Sequence[str]
    prompts: Prompts
    resume_id: str | None
    sandbox: Sequence[str]
    keep_open: Sequence[int]

    @property
    def profile_path(self) -> Path:
        return self.profile_folder / self.profile.file_name

    def command(self, *arguments: str) -> Command:
        argv = [*self.sandbox, self.site.executable, *arguments, *self.blueprint.extra_args]
        run_files = [self.profile_path] if self.profile.is_per_run else []
        return Command(argv, self.env, self.site.cwd, self.config.grace_sec, run_files, self.keep_open)

    def agent_flags(self, model: str) -> list[str]:
        effort = ["--effort", self.config.effort] if self.config.effort else []
        return ["--agent", self.profile.name, "--model", model, *effort, *self.blueprint.trust_flags]


@asynccontextmanager
async def prepare_launch(
    run: ExecutionContext,
    controls: Controls,
    config: AgentConfig,
    site: Site,
    source: Source,
    route: Route,
    log: RunLog,
) -> AsyncIterator[Launch]:
    """The host's tools are served until the block ends."""
    env = with_run_variables(site.env, run, site.cwd, site.endpoint)
    async with lend_tools(controls.tools, controls.veto, log.redactor, log.warn) as lent:
        servers = gather_servers(source, [*run.runtime_mcp, *lent.servers], site, env, log.warn)
        log.redactor.add(servers.secrets(env))
        parts = Parts(source, read_instructions(config, site), load_skills(run.config, log.warn), servers)
        blueprint = draw_up(config, site, route, parts, log.warn, lent.catalogue)
        if blueprint.requires_mcp:
            require_a_server(servers)
        saved = _resumable(run, route, site, blueprint, log)

        profile = store.Profile.of(blueprint.profile, run.agent.id, run.run_id if route.lane == "cli" else None)
        # A sandbox may promise that the workspace is not written to, and that holds for us too.
        folder = site.agent_folders[1] if controls.sandbox else await profile_folder(site, profile.file_name)
        additional = list_at(run.context, "paperclipWorkspace", "realization", "additional")
        store.sweep(site.agent_folders[1:] if controls.sandbox else site.agent_folders, run.agent.id)
        yield Launch(
            config=config,
            site=site,
            route=route,
            blueprint=blueprint,
            env=env,
            profile=profile,
            profile_folder=folder,
            servers=servers,
            additional_folders=[path for entry in additional if (path := text_at(entry, "path"))],
            prompts=build_prompts(run, config, saved),
            resume_id=saved.session_id if saved else None,
            sandbox=controls.sandbox,
            keep_open=controls.keep_open,
        )


def _resumable(
    run: ExecutionContext, route: Route, site: Site, blueprint: Blueprint, log: RunLog
) -> SavedSession | None:
    saved = SavedSession.from_params(run.runtime.session_params)
    if saved is None:
        return None
    # The TypeScript adapter's CLI lane stored no fingerprint.
    is_legacy = saved.lane == route.lane == "cli" and not saved.fingerprint and saved.cwd in ("", str(site.cwd))
    if saved.fingerprint != blueprint.fingerprint and not is_legacy:
        log.note("Starting a fresh session: the agent's configuration has changed since the last one.")
    elif unseen_messages(run.history, saved.history) is None:
        log.note("Starting a fresh session: the conversation's history has been rewritten.")
    else:
        return saved
    return None
