// A second extension: tools to lend, another provider, and commands for what pi's RPC mode lacks.
import { createAssistantMessageEventStream } from "@earendil-works/pi-ai";

const text = (words) => ({ type: "text", text: words });
const takes = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

export default function (pi) {
  const tool = (name, properties, execute) =>
    pi.registerTool({ name, label: name, description: `The ${name} tool.`, parameters: takes(properties), execute });
  let extraInstructions = "";

  tool("stock-level", { sku: { type: "string" } }, async (_, { sku }) => {
    if (sku === "broken") throw new Error("The warehouse is on fire.");
    return { content: [text(`12 of ${sku}`)], details: {}, terminate: sku === "last" };
  });
  tool("ask_person", {}, async (_id, _arguments, signal, _update, context) => {
    const answer = await context.ui.confirm("A person is needed", "", { signal });
    return { content: [text(`The person said ${answer}.`)], details: {} };
  });
  tool("photo", { data: { type: "string" } }, async (_, { data }) => ({ content: [{ type: "image", mimeType: "image/png", data }], details: {} }));
  pi.on("tool_call", ({ input }) => (input.sku === "secret" ? { block: true, reason: "That is confidential." } : undefined));
  pi.on("before_agent_start", ({ systemPrompt }) => (extraInstructions ? { systemPrompt: systemPrompt + extraInstructions } : undefined));

  pi.registerCommand("instruct", { handler: async (words) => void (extraInstructions = `\n${words}`) });
  pi.registerCommand("add-tool", { handler: async (name) => tool(name, {}, async () => ({ content: [text("new")], details: {} })) });
  pi.registerCommand("drop-tool", { handler: async (name) => pi.setActiveTools(pi.getActiveTools().filter((each) => each !== name)) });
  pi.registerCommand("go-to", {
    handler: async (words, context) => {
      const [id, summarize] = words.split(" ");
      await context.navigateTree(id, { summarize: Boolean(summarize) });
    },
  });
  pi.registerCommand("load-again", { handler: (_, context) => context.reload() });

  const nothing = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  pi.registerProvider("other", {
    api: "other",
    baseUrl: "other:",
    apiKey: "unused",
    models: [{ id: "model", name: "model", reasoning: false, input: ["text"], cost: nothing, contextWindow: 1e6, maxTokens: 1e4 }],
    streamSimple({ api, provider, id }) {
      const stream = createAssistantMessageEventStream();
      const usage = { ...nothing, totalTokens: 0, cost: { ...nothing, total: 0 } };
      const content = [text("The other provider's answer.")];
      const message = { role: "assistant", content, api, provider, model: id, usage, stopReason: "stop", timestamp: Date.now() };
      stream.push({ type: "done", reason: "stop", message });
      stream.end();
      return stream;
    },
  });
}
