"""An ACP agent that answers at once, so that all the time measured is the client's.

BENCH_CHUNKS is the number of text chunks in a turn, and BENCH_TOOL_BYTES the size of one tool result.
BENCH_STAMPS is a number of chunks, 5 ms apart, that each hold the time at which they were written.
"""

import json
import os
import sys
import time

BALANCE = {"planName": "KIRO PRO", "usageBreakdowns": [{"resourceType": "CREDIT", "used": 1, "limit": 1000}]}


def send(**frame):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **frame}) + "\n")
    sys.stdout.flush()


def play_turn(session_id):
    def update(kind, /, **fields):
        send(method="session/update", params={"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}})

    if size := int(os.environ.get("BENCH_TOOL_BYTES", 0)):
        output = [{"type": "content", "content": {"type": "text", "text": "0123456789abcde " * (size // 16)}}]
        update("tool_call", toolCallId="call", title="Read", kind="read", status="in_progress")
        update("tool_call_update", toolCallId="call", status="completed", content=output)
    for _ in range(int(os.environ.get("BENCH_STAMPS", 0))):
        time.sleep(0.005)
        update("agent_message_chunk", content={"type": "text", "text": f"{time.monotonic()} "})
    for _ in range(int(os.environ.get("BENCH_CHUNKS", 1))):
        update("agent_message_chunk", content={"type": "text", "text": "word "})
    metering = [{"value": 0.05, "unit": "credit"}]
    send(method="_kiro.dev/metadata", params={"sessionId": session_id, "meteringUsage": metering})


def answer(method, params, agent):
    modes = {"modes": {"currentModeId": agent, "availableModes": [{"id": agent, "name": agent}]}}
    match method:
        case "initialize":
            return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True, "mcpCapabilities": {"http": True}}}
        case "session/new":
            return {"sessionId": os.urandom(16).hex(), **modes}
        case "session/load":
            return modes
        case "session/prompt":
            play_turn(params["sessionId"])
            return {"stopReason": "end_turn"}
        case "_kiro.dev/commands/execute":
            return {"success": True, "data": BALANCE}
    return {}


def main(arguments):
    if "--version" in arguments:
        print("kiro-cli 3.1.0")
    elif "--help" in arguments:
        print("  --agent-engine <ENGINE>  [possible values: v2]")
    else:
        agent = arguments[arguments.index("--agent") + 1] if "--agent" in arguments else "default"
        for request in map(json.loads, sys.stdin):
            if "id" in request:
                send(id=request["id"], result=answer(request["method"], request.get("params"), agent))


if __name__ == "__main__":
    main(sys.argv[1:])
