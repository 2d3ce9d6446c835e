"""The resident process behind the shim. It serves every run of one server, and ends when its stdin does."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Awaitable, Callable

import psutil

from ..contract.loose import Json, dig, list_at
from ..contract.model import ADAPTER_TYPE
from ..contract.request import AgentContext, Controls, ExecutionContext
from ..host import Host
from ..process.pipes import PipeReader, PipeWriter
from ..rpc import INTERNAL_ERROR, Peer, Unreadable
from .costs import CostPublisher
from .log_guard import safe_writes

logger = logging.getLogger(__name__)

# Time for runs to cancel, wait out a slow balance and record their credits. Then each keeper ends what is left.
_FAREWELL_SECONDS = 10


class Worker:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.peer = Peer(write, self)
        self._adapter = Host().adapter(ADAPTER_TYPE)
        self._costs = CostPublisher()
        self._calls: dict[object, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def on_request(self, request_id: object, method: str, params: object) -> None:
        cancel = asyncio.Event()
        self._calls[request_id] = (asyncio.create_task(self._answer(request_id, method, params, cancel)), cancel)

    def on_notification(self, method: str, params: object) -> None:
        if method == "cancel" and (call := self._calls.get(dig(params, "call"))):
            call[1].set()

    def on_unreadable(self, frame: Unreadable) -> None:
        logger.error("A message from the shim was dropped: %s", frame.reason)

    async def wind_down(self) -> None:
        for _, cancel in self._calls.values():
            cancel.set()
        if self._calls:
            await asyncio.wait([task for task, _ in self._calls.values()], timeout=_FAREWELL_SECONDS)

    async def _answer(self, call: object, method: str, params: object, cancel: asyncio.Event) -> None:
        try:
            answer = self._execute(call, params, cancel) if method == "execute" else self._ask(method, params)
            self.peer.respond(call, await answer)
        except Exception as error:
            logger.exception("The call %s failed", method)
            self.peer.reject(call, INTERNAL_ERROR, f"{type(error).__name__}: {error}")
        finally:
            del self._calls[call]

    async def _ask(self, method: str, params: object) -> object:
        context, adapter = AgentContext.model_validate(params), self._adapter
        match method:
            case "testEnvironment":
                return (await adapter.test_environment(context)).to_json()
            case "listModels":
                return [model.to_json() for model in await adapter.list_models(context)]
            case "refreshModels":
                return [model.to_json() for model in await adapter.refresh_models(context)]
            case "getQuotaWindows":
                return (await adapter.get_quota_windows(context)).model_dump(mode="json")
            case "listSkills":
                return (await adapter.list_skills(context)).model_dump(mode="json")
            case "syncSkills":
                return (await adapter.sync_skills(context, list_at(params, "desiredSkills"))).model_dump(mode="json")
            case "getConfigSchema":
                return adapter.get_config_schema().to_json()
        raise LookupError(f"This worker has no method {method}. Run `paperclip-kiro install` again.")

    async def _execute(self, call: object, params: object, cancel: asyncio.Event) -> Json:
        def callback(name: str) -> Callable[..., Awaitable[object]]:
            return lambda *arguments: self.peer.request("callback", {"call": call, "name": name, "args": arguments})

        async def write_log(stream: str, chunk: str) -> None:
            for piece in safe_writes(chunk):
                await callback("onLog")(stream, piece)

        run = ExecutionContext.model_validate(params)
        controls = Controls(
            on_log=write_log,
            on_progress=callback("onRuntimeProgress"),
            on_event=callback("onEvent"),
            on_meta=callback("onMeta"),
            on_spawn=lambda spawned: callback("onSpawn")(spawned, _keeper_of(spawned["pid"])),
            cancel=cancel,
        )
        result = await self._adapter.execute(run, controls)
        return (await self._costs.publish(run, result)).to_json()


def _keeper_of(pid: int) -> int:
    """Should we die, the shim knows that a run's whole tree has ended once this process has."""
    try:
        return psutil.Process(pid).ppid()
    except psutil.Error:
        return pid


async def serve(stdin: int, stdout: int) -> None:
    reader = PipeReader(stdin)
    worker = Worker(PipeWriter(stdout).write)
    gc.freeze()  # What start-up made is here to stay, so no collection need look at it again.

    async def listen() -> None:
        while data := await reader.read():
            worker.peer.feed(data)
        worker.peer.close(ConnectionError("the server has gone"))

    listening, told_to_stop = asyncio.create_task(listen()), asyncio.Event()
    listening.add_done_callback(lambda _: told_to_stop.set())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    await told_to_stop.wait()
    await worker.wind_down()
    # An orderly exit would wait for any thread that a host tool has left stuck.
    os._exit(0)


def main() -> None:
    logging.basicConfig(format="paperclip-kiro: %(levelname)s %(message)s", level=logging.WARNING)
    # A plugin's print() or input() must not reach the protocol's pipes.
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    asyncio.run(serve(stdin, stdout))


if __name__ == "__main__":
    main()
