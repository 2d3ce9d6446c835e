// Paperclip loads only JavaScript. This forwards its calls to the Python worker,
// and answers alone only where it must: at once, or when the worker has died.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

// A reload re-imports this file under a new query. Passing that on reloads the others too.
const { search } = new URL(import.meta.url);
const { Worker } = await import(`./worker.js${search}`);
const { wordTheWake } = await import(`./prompts.js${search}`);

const { python, ...declared } = JSON.parse(readFileSync(new URL("./settings.json", import.meta.url), "utf8"));
const SESSION_ID_KEYS = ["acpSessionId", "sessionId", "agentSessionId", "runtimeSessionName"];
const PLAIN_CALLBACKS = ["onLog", "onRuntimeProgress", "onEvent", "onMeta"];
const CURRENT_WORKER = Symbol.for("paperclip-kiro.worker");
const KEEPER_WAIT_MS = 15_000;

globalThis[CURRENT_WORKER]?.retire();
const worker = (globalThis[CURRENT_WORKER] = new Worker({
  python,
  module: "paperclip_kiro.paperclip.worker",
  reinstall: "paperclip-kiro install",
}));

export function createServerAdapter() {
  return {
    ...declared,
    supportsLocalAgentJwt: true,
    supportsInstructionsBundle: true,
    requiresMaterializedRuntimeSkills: true,
    runtimeToolDelivery: "native_mcp",
    sessionCodec: { deserialize: keepSession, serialize: keepSession, getDisplayId: sessionId },
    execute,
    testEnvironment,
    listModels: () => worker.call("listModels", {}),
    refreshModels: () => worker.call("refreshModels", {}),
    getQuotaWindows: () => worker.call("getQuotaWindows", {}),
    getConfigSchema: () => worker.call("getConfigSchema", {}),
    listSkills: ({ config }) => worker.call("listSkills", { config }),
    syncSkills: ({ config }, desiredSkills) => worker.call("syncSkills", { config, desiredSkills }),
  };
}

function sessionId(params) {
  const id = SESSION_ID_KEYS.map((key) => params?.[key]).find((value) => typeof value === "string" && value.trim());
  return id?.trim() ?? null;
}

function keepSession(params) {
  return sessionId(params) ? { ...params } : null;
}

async function execute(ctx) {
  let keeper;
  const callbacks = {
    ...Object.fromEntries(PLAIN_CALLBACKS.map((name) => [name, async (...args) => void (await ctx[name]?.(...args))])),
    async onSpawn(spawned, keeperPid) {
      keeper = keeperPid;
      await ctx.onSpawn?.(spawned);
    },
  };
  try {
    await ctx.onCancellationReady?.();
    const run = {
      runId: ctx.runId,
      agent: { id: ctx.agent.id, companyId: ctx.agent.companyId, name: ctx.agent.name },
      runtime: { sessionParams: ctx.runtime?.sessionParams, taskKey: ctx.runtime?.taskKey },
      config: ctx.config,
      context: ctx.context,
      authToken: ctx.authToken,
      executionTarget: ctx.executionTarget && { kind: ctx.executionTarget.kind },
      executionTransport: ctx.executionTransport,
      runtimeMcp: ctx.runtimeMcp?.getServers() ?? [],
      ...(await wordTheWake(ctx)),
    };
    return await worker.call("execute", run, callbacks, ctx.signal);
  } catch (error) {
    return await resultWithoutWorker(error, keeper, ctx.signal);
  }
}

async function resultWithoutWorker(error, keeper, signal) {
  const started = keeper !== undefined;
  const stopped = !started || (await hasExited(keeper));
  const resultJson = {
    kiroUsage: { credits: started ? null : 0, billableCredits: null, costUsd: null, estimated: false },
    kiroPlan: null,
  };
  if (stopped && started) resultJson.conversationContinuation = "continue_conversation_v1";
  if (stopped && signal?.aborted) {
    resultJson.executionCancellation = { state: "acknowledged", acknowledgedAt: new Date().toISOString(), forced: true };
  }
  return {
    exitCode: 1,
    signal: null,
    timedOut: false,
    errorCode: "kiro_worker_unavailable",
    errorMessage: error.message,
    ...(started
      ? { errorFamily: "transient_upstream" }
      : { executionRecovery: { kind: "bootstrap", providerWorkStarted: false } }),
    resultJson,
  };
}

// The run's keeper ends its processes when the worker dies. A retry must not start before it has.
async function hasExited(pid) {
  for (const deadline = Date.now() + KEEPER_WAIT_MS; Date.now() < deadline; await sleep(20)) {
    try {
      process.kill(pid, 0);
      // In a container with no init, nobody reaps an orphan.
      if (process.platform === "linux" && readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ")) return true;
    } catch {
      return true;
    }
  }
  return false;
}

async function testEnvironment({ config, executionTarget }) {
  try {
    return await worker.call("testEnvironment", {
      config,
      executionTarget: executionTarget && { kind: executionTarget.kind },
    });
  } catch (error) {
    const check = { code: "kiro_worker", level: "error", message: error.message, hint: error.remedy };
    return { adapterType: declared.type, status: "fail", checks: [check], testedAt: new Date().toISOString() };
  }
}
