"""Load the installed plugins, and pick an adapter by its type."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any, cast

import pluggy

from . import hookspecs
from .contract.loose import Json
from .contract.reports import (
    ConfigSchema,
    ModelInfo,
    QuotaReport,
    SelfTestReport,
    SessionManagement,
    SkillSnapshot,
)
from .contract.request import AgentContext, Controls, ExecutionContext, HostTool
from .contract.result import ExecutionResult
from .contract.session import SessionCodec

logger = logging.getLogger(__name__)


class Host:
    """All the plugins in the `paperclip.adapters` entry-point group, and any that you register."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._broken: dict[str, Exception] = {}
        for entry_point in entry_points(group=hookspecs.ENTRY_POINT_GROUP):
            try:
                self.register(entry_point.load(), entry_point.name)
            except Exception as error:  # One broken plugin must not take the others with it.
                self._broken[entry_point.name] = error
                logger.warning("The plugin %s did not load: %r", entry_point.name, error)

    def register(self, plugin: object, name: str) -> None:
        """Add a module or an object that has `@hookimpl` functions."""
        try:
            self._manager.register(plugin, name)
        except pluggy.PluginValidationError:
            self._manager.unregister(plugin, name)
            raise

    @property
    def adapter_types(self) -> list[str]:
        return sorted(implementation.plugin_name for implementation in self._manager.hook.execute.get_hookimpls())

    def adapter(self, adapter_type: str) -> "Adapter":
        if adapter_type not in self.adapter_types:
            broken = self._broken.get(adapter_type)
            reason = (
                f"it did not load ({broken!r})" if broken else f"installed: {', '.join(self.adapter_types) or 'none'}"
            )
            raise LookupError(f"There is no adapter of type {adapter_type}; {reason}.")
        return Adapter(self._manager, adapter_type)


class Adapter:
    """One adapter's hooks. A hook that it lacks raises `NotImplementedError`."""

    def __init__(self, manager: pluggy.PluginManager, adapter_type: str) -> None:
        self._manager = manager
        self.type = adapter_type

    async def execute(self, context: ExecutionContext, controls: Controls | None = None) -> ExecutionResult:
        controls = self._with_plugin_tools(context, controls or Controls())
        return cast(ExecutionResult, await _settled(self._call("execute", context=context, controls=controls)))

    async def test_environment(self, context: AgentContext | None = None) -> SelfTestReport:
        return cast(SelfTestReport, await self._ask("test_environment", context))

    async def list_models(self, context: AgentContext | None = None) -> list[ModelInfo]:
        return cast(list[ModelInfo], await self._ask("list_models", context))

    async def refresh_models(self, context: AgentContext | None = None) -> list[ModelInfo]:
        return cast(list[ModelInfo], await self._ask("refresh_models", context))

    async def get_quota_windows(self, context: AgentContext | None = None) -> QuotaReport:
        return cast(QuotaReport, await self._ask("get_quota_windows", context))

    async def list_skills(self, context: AgentContext) -> SkillSnapshot:
        return cast(SkillSnapshot, await self._ask("list_skills", context))

    async def sync_skills(self, context: AgentContext, desired_skills: list[str]) -> SkillSnapshot:
        return cast(SkillSnapshot, await self._ask("sync_skills", context, desired_skills=desired_skills))

    def get_config_schema(self) -> ConfigSchema:
        return cast(ConfigSchema, self._call("get_config_schema"))

    def configuration_doc(self) -> str:
        return cast(str, self._call("configuration_doc"))

    def session_management(self) -> SessionManagement:
        return cast(SessionManagement, self._call("session_management"))

    def session_codec(self) -> SessionCodec:
        return cast(SessionCodec, self._call("session_codec"))

    async def _ask(self, hook: str, context: AgentContext | None, **more: object) -> object:
        return await _settled(self._call(hook, context=context or AgentContext(), **more))

    def _call(self, hook: str, **arguments: object) -> object:
        for implementation in self._implementations(hook):
            if implementation.plugin_name == self.type:
                return _invoke(implementation, arguments)
        raise NotImplementedError(f"The adapter {self.type} has no {hook} hook.")

    def _implementations(self, hook: str) -> list[pluggy.HookImpl]:
        """In pluggy's order. They are called one by one, since pluggy stops at the first exception."""
        return list(reversed(getattr(self._manager.hook, hook).get_hookimpls()))

    def _with_plugin_tools(self, context: ExecutionContext, controls: Controls) -> Controls:
        tools: list[HostTool | Callable[..., Any]] = list(controls.tools)
        for implementation in self._implementations("host_tools"):
            try:
                tools += list(_invoke(implementation, {"context": context}) or ())
            except Exception as error:
                logger.warning("The plugin %s gave no tools: %r", implementation.plugin_name, error)

        async def veto(name: str, arguments: Json) -> str | None:
            call = {"context": context, "name": name, "arguments": arguments}
            for implementation in self._implementations("veto_tool_call"):
                if (reason := await _settled(_invoke(implementation, call))) is not None:
                    return str(reason)
            return cast(str | None, await _settled(controls.veto(name, arguments))) if controls.veto else None

        return replace(controls, tools=tools, veto=veto)


def _invoke(implementation: pluggy.HookImpl, arguments: dict[str, Any]) -> Any:
    return implementation.function(*(arguments[name] for name in implementation.argnames))


async def _settled(value: object) -> object:
    return await value if inspect.isawaitable(value) else value
