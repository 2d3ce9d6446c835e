// What Python shows and asks on pi's screen, apart from the reply.
import { Text } from "@earendil-works/pi-tui";

// An entry, unlike a message or a tool call, is neither run by pi nor sent to a model.
const TOOL_ENTRY = "kiro-tool";
const QUESTION_ENTRY = "kiro-question";
const COLLAPSED_LINES = 3;

export class Screen {
  /** Null outside a session. What comes late is then dropped, as pi throws at any use of one that has ended. */
  context = null;
  #pi;

  constructor(pi) {
    this.#pi = pi;
    pi.registerEntryRenderer(TOOL_ENTRY, drawTool);
    pi.registerEntryRenderer(QUESTION_ENTRY, drawQuestion);
  }

  callbacks(signal = undefined) {
    return {
      tool: (entry) => void (this.context && this.#pi.appendEntry(TOOL_ENTRY, entry)),
      warn: (text) => this.warn(text),
      status: (text) => this.status(text),
      question: (entry) => void (this.context && this.#pi.appendEntry(QUESTION_ENTRY, entry)),
      confirm: (title, text) => this.#confirm(`${title}\n${text}`, signal),
    };
  }

  status(text) {
    this.context?.ui.setStatus("kiro", text);
  }

  warn(text) {
    if (this.context?.hasUI) this.context.ui.notify(text, "warning");
    else if (this.context) process.stderr.write(`${text}\n`);
  }

  // pi's own confirm starts at Yes, which the Enter of someone who was typing a message would choose.
  async #confirm(question, signal) {
    return (await this.context?.ui.select(question, ["No", "Yes"], { signal, blockedKind: "permission" })) === "Yes";
  }
}

function drawQuestion({ data: { title, text } }, _, theme) {
  return new Text(`${theme.fg("accent", `kiro ? ${title}`)}\n${text}`, 1, 0);
}

function drawTool({ data: { title, status, output = "" } }, { expanded }, theme) {
  if (status === "running") return new Text(`${theme.fg("accent", "kiro ▸")} ${theme.fg("toolTitle", title)}`, 1, 0);
  const lines = output ? output.split("\n") : [];
  const shown = expanded ? lines : lines.slice(0, COLLAPSED_LINES);
  if (shown.length < lines.length) shown.push(`… (${lines.length} lines)`);
  const mark = status === "completed" ? theme.fg("success", "kiro ✓") : theme.fg("error", "kiro ✗");
  return new Text([`${mark} ${theme.fg("muted", title)}`, ...shown.map((line) => theme.fg("dim", `  ${line}`))].join("\n"), 1, 0);
}
