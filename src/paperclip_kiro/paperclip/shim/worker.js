// One Python process for all calls: started on first use, and again if it has died.
import { spawn } from "node:child_process";

const MAX_FRAME_BYTES = 32 * 1024 * 1024;
const STDERR_KEPT_CHARS = 1000;
const LAST_OUTPUT_WAIT_MS = 200;
const REINSTALL = "Run `paperclip-kiro install` again, from the Python environment that has the package.";

export class Worker {
  #python;
  #child = null;
  #calls = new Map();
  #nextId = 1;
  #retired = false;

  constructor(python) {
    this.#python = python;
  }

  /** `callbacks` are what the worker may call while this call is open. */
  call(method, params, callbacks = {}, signal = undefined) {
    const id = this.#nextId++;
    const cancel = () => this.#send({ method: "cancel", params: { call: id } });
    const answer = new Promise((resolve, reject) => {
      this.#child ??= this.#start();
      this.#calls.set(id, { resolve, reject, callbacks });
      this.#settleLifetime();
      this.#send({ id, method, params });
      if (signal?.aborted) cancel();
      signal?.addEventListener("abort", cancel);
    });
    return answer.finally(() => {
      signal?.removeEventListener("abort", cancel);
      this.#calls.delete(id);
      this.#settleLifetime();
    });
  }

  /** A newer shim has been loaded. This worker ends once its runs have. */
  retire() {
    this.#retired = true;
    this.#settleLifetime();
  }

  #start() {
    // -P keeps the server's working folder out of Python's import path.
    const child = spawn(this.#python, ["-P", "-m", "paperclip_kiro.paperclip.worker"]);
    let stderr = "";
    let unfinishedLine = "";
    const lost = (what) => {
      if (this.#child !== child) return;
      this.#child = null;
      const message = `The adapter's Python worker (${this.#python}) ${what}. ${stderr.trim()}`.trim();
      const error = Object.assign(new Error(`${message} If it keeps happening: ${REINSTALL}`), { remedy: REINSTALL });
      for (const call of this.#calls.values()) call.reject(error);
    };
    child.on("error", (error) => lost(`could not start (${error.code})`));
    child.on("exit", (code, signal) => {
      const end = () => lost(signal ? `was ended by ${signal}` : `exited with code ${code}`);
      child.once("close", end);
      setTimeout(end, LAST_OUTPUT_WAIT_MS).unref();
    });
    child.stdin?.on("error", () => {}); // The exit says more than a broken pipe does.
    child.stderr?.setEncoding("utf8").on("data", (text) => {
      stderr = (stderr + text).slice(-STDERR_KEPT_CHARS);
      process.stderr.write(text);
    });
    child.stdout?.setEncoding("utf8").on("data", (text) => {
      const lines = text.split("\n");
      lines[0] = unfinishedLine + lines[0];
      unfinishedLine = lines.pop();
      for (const line of lines) if (this.#child === child) this.#receive(line, child);
    });
    return child;
  }

  async #receive(line, child) {
    let frame;
    try {
      frame = JSON.parse(line);
    } catch {
      return; // Python's start-up can print before the worker has claimed its stdout.
    }
    if (frame?.method === "callback") {
      const { call, name, args } = frame.params;
      const answer = { id: frame.id, result: null };
      try {
        await this.#calls.get(call)?.callbacks[name]?.(...args);
      } catch (error) {
        answer.error = { code: -32603, message: String(error?.message) };
      }
      this.#send(answer, child);
    } else if (frame?.error) {
      this.#calls.get(frame.id)?.reject(new Error(frame.error.message));
    } else {
      this.#calls.get(frame?.id)?.resolve(frame.result);
    }
  }

  #send(frame, child = this.#child) {
    const line = JSON.stringify({ jsonrpc: "2.0", ...frame });
    if (Buffer.byteLength(line) > MAX_FRAME_BYTES) throw new Error("The run's context is larger than 32 MiB.");
    child?.stdin?.write(`${line}\n`);
  }

  // An idle worker must not keep the server from exiting.
  #settleLifetime() {
    const child = this.#child;
    if (!child) return;
    const idle = this.#calls.size === 0;
    for (const handle of [child, child.stdin, child.stdout, child.stderr]) handle?.[idle ? "unref" : "ref"]();
    if (idle && this.#retired) {
      child.stdin?.end();
      this.#child = null;
    }
  }
}
