// The plugin's process. It passes the page's questions to Python, and Python's calls of Paperclip back to the page.
// It speaks the few lines of Paperclip's protocol itself, since only the server knows where its SDK is.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { Worker } from "./worker.js";

const { python, env } = JSON.parse(readFileSync(new URL("./settings.json", import.meta.url)));
const PATIENCE_MS = 90_000;
const IDLE_MS = 10 * 60_000;
const WORKER_ERROR = -32002;
const NOT_IMPLEMENTED = -32004;

const worker = new Worker({
  python,
  module: "paperclip_kiro.paperclip.ui_plugin.worker",
  reinstall: "paperclip-kiro install",
  env: { ...env, PATH: process.env.PATH },
});
const whenIdle = setTimeout(() => worker.close(), IDLE_MS).unref();
const awaitingThePage = new Map();

/** Resolves with the answer, or with a request that the page must make first. */
function ask(companyId, { question, params }) {
  let page = Promise.withResolvers();
  const fetch = (request) =>
    new Promise((resolve, reject) => {
      const ticket = randomUUID();
      const timer = setTimeout(() => awaitingThePage.delete(ticket) && reject(new Error("No answer.")), PATIENCE_MS);
      awaitingThePage.set(ticket, (response) => {
        clearTimeout(timer);
        page = Promise.withResolvers();
        resolve(response);
        return page.promise;
      });
      page.resolve({ ticket, request });
    });
  worker.call(question, { ...params, companyId }, { fetch }).then(
    (answer) => page.resolve({ answer }),
    (error) => page.resolve({ answer: { error: error.message } }),
  );
  return page.promise;
}

function goOn({ ticket, response }) {
  const take = awaitingThePage.get(ticket);
  awaitingThePage.delete(ticket);
  return take?.(response) ?? { answer: { error: "That took too long." } };
}

const methods = {
  initialize: () => ({ ok: true, supportedMethods: [] }),
  health: () => ({ status: "ok" }),
  shutdown: () => void setTimeout(() => process.exit(0)),
  performAction({ params, actorContext }) {
    if (actorContext?.type !== "user" || !actorContext.companyId) throw new Error("This is for a company's board.");
    whenIdle.refresh();
    return params.ticket ? goOn(params) : ask(actorContext.companyId, params);
  },
};

async function serve({ id, method, params }) {
  const send = (outcome) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...outcome })}\n`);
  if (id === undefined) return;
  if (!Object.hasOwn(methods, method)) return send({ error: { code: NOT_IMPLEMENTED, message: `No ${method} here.` } });
  try {
    send({ result: (await methods[method](params)) ?? null });
  } catch (error) {
    send({ error: { code: WORKER_ERROR, message: error.message } });
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => serve(JSON.parse(line)))
  .on("close", () => process.exit(0));
