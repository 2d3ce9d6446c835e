// Kiro as a provider. This file only forwards: what to send, and when, is decided in Python.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { getCurrentSystemPrompt, getCurrentTools } from "@earendil-works/pi-ai";
import { Reply } from "./reply.js";
import { Screen } from "./screen.js";
import { Worker } from "./worker.js";

const PROVIDER = "kiro";
const readJson = (name) => JSON.parse(readFileSync(new URL(name, import.meta.url), "utf8"));
const { python, agentDir } = readJson("binding.json");

// pi runs the factory again for each session, and the worker serves them all.
let screen = null;
const worker = new Worker({
  python,
  module: "paperclip_kiro.pi.worker",
  reinstall: "paperclip-kiro pi install",
  env: { ...process.env, PI_CODING_AGENT_DIR: agentDir },
  onStderr: (text) => screen?.warn(text.trimEnd()),
});

export default function (pi) {
  const ownScreen = new Screen(pi);
  let catalogue = readJson("models.json");
  let context = null;
  let hasReplied = false;
  let isKiroWaiting = false;

  const tell = (method) => worker.call(method, {}, ownScreen.callbacks()).catch((error) => ownScreen.warn(error.message));

  async function forward(reply, model, messages, options) {
    const images = new Map();
    const isSessionTurn = options.cacheRetention !== "none" && options.sessionId === context?.sessionManager.getSessionId();
    const request = {
      model: model.id,
      contextWindow: model.contextWindow,
      thinking: options.reasoning,
      cwd: context?.cwd ?? process.cwd(),
      canAsk: context?.hasUI ?? false,
      systemPrompt: getCurrentSystemPrompt(messages),
      tools: extensionTools(pi, messages),
      messages: messages.filter(({ role }) => role !== "system").map((message) => withoutBulk(message, images)),
    };
    const payload = (await options.onPayload?.(request, model)) ?? request;
    await options.onResponse?.({ status: 200, headers: {} }, model);
    const callbacks = {
      ...ownScreen.callbacks(options.signal),
      delta: (kind, text) => reply.add(kind, text),
      image: (id) => images.get(id),
    };
    hasReplied ||= isSessionTurn;
    const ending = await worker.call(isSessionTurn ? "reply" : "aside", payload, callbacks, options.signal);
    if (isSessionTurn) isKiroWaiting = ending.stopReason === "toolUse";
    if (isKiroWaiting && options.signal?.aborted) tell("abandon");
    reply.end(ending, ownScreen);
  }

  pi.registerProvider(PROVIDER, {
    name: "Kiro",
    api: "kiro-acp",
    // pi lists no model without these two. Kiro uses its own login.
    baseUrl: "kiro-cli:",
    apiKey: "unused",
    models: catalogue.models,
    async refreshModels({ allowNetwork }) {
      if (allowNetwork) catalogue = (await worker.call("models", { cwd: context?.cwd ?? process.cwd() })) ?? catalogue;
      return catalogue.models;
    },
    streamSimple(model, { messages }, options = {}) {
      const reply = new Reply(model, options.signal);
      forward(reply, model, messages, options).catch((error) => reply.fail(error.message));
      return reply.stream;
    },
  });

  function warmUp({ model, hasUI, modelRegistry, cwd }) {
    const isChosen = model?.provider === PROVIDER;
    if (isChosen) worker.call("warmUp", { cwd }).catch(() => {}); // The first turn will say what is wrong.
    if (hasUI && (isChosen || !catalogue.isLive)) {
      modelRegistry.refresh({ providers: [PROVIDER], allowNetwork: true }).catch(() => {});
    }
  }

  pi.on("session_start", (_, started) => {
    context = started;
    screen = ownScreen.attach(started);
    warmUp(started);
  });

  pi.on("model_select", ({ model, previousModel }, current) => {
    if (model.provider !== PROVIDER) ownScreen.status(undefined);
    else if (previousModel?.provider !== PROVIDER) warmUp(current);
  });

  pi.on("agent_end", () => {
    if (isKiroWaiting) tell("abandon");
    isKiroWaiting = false;
  });

  pi.on("session_shutdown", async ({ reason }) => {
    context = null;
    ownScreen.attach(null);
    if (reason === "quit" || reason === "reload") await worker.close();
    else if (hasReplied) tell("forget");
  });
}

// pi's own read, bash, edit and the like stay out: Kiro has its own.
function extensionTools(pi, messages) {
  const builtIn = pi.getAllTools().filter(({ name, sourceInfo }) => sourceInfo.path === `builtin:${name}`);
  return getCurrentTools(messages)
    .filter((tool) => !builtIn.some(({ name }) => name === tool.name))
    .map(({ name, description, parameters }) => ({ name, description, parameters }));
}

// Every request holds the whole transcript, so an image's data stays here until Python asks for it.
function withoutBulk({ role, content, stopReason, toolCallId, toolName, isError }, images) {
  const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content;
  const lighten = (block) => {
    if (block.type !== "image") return block;
    const id = createHash("sha256").update(block.data).digest("hex");
    images.set(id, { mimeType: block.mimeType, data: block.data });
    return { type: "image", id };
  };
  const kept = blocks.filter(({ type }) => type !== "thinking").map(lighten);
  return { role, content: kept, stopReason, toolCallId, toolName, isError };
}
