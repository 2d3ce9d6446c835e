// A pi provider that answers at once: the floor for a turn in pi.
import { createAssistantMessageEventStream } from "@earendil-works/pi-ai";

const nothing = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const usage = { ...nothing, totalTokens: 0, cost: { ...nothing, total: 0 } };

function streamSimple({ api, provider, id }) {
  const stream = createAssistantMessageEventStream();
  const content = [{ type: "text", text: "word " }];
  const message = { role: "assistant", content, api, provider, model: id, usage, stopReason: "stop", timestamp: Date.now() };
  stream.push({ type: "start", partial: message });
  stream.push({ type: "text_delta", contentIndex: 0, delta: "word ", partial: message });
  stream.push({ type: "done", reason: "stop", message });
  stream.end();
  return stream;
}

export default function (pi) {
  const model = { id: "auto", name: "auto", reasoning: false, input: ["text"], cost: nothing, contextWindow: 2e5, maxTokens: 1e4 };
  pi.registerProvider("instant", { api: "instant", baseUrl: "instant:", apiKey: "unused", models: [model], streamSimple });
}
