"""A Kiro that plays back what a real one printed. Usage: tape_player.py TAPE [Kiro's arguments]

The tape has `commands`, each a set of arguments and what they print, and `acp`, the frames that
answer each method. `$AGENT` in a frame stands for the profile that the client asked for.
"""

import json
import sys
from pathlib import Path


def play_acp(frames_by_method, agent):
    for line in sys.stdin:
        request = json.loads(line)
        if "method" not in request or "id" not in request:
            continue
        agent = request["params"].get("_meta", {}).get("kiro", request["params"]).get("modeId", agent)
        refusal = [{"error": {"code": -32601, "message": "Method not found"}}]
        for frame in frames_by_method.get(request["method"], refusal):
            frame = frame if "method" in frame else frame | {"id": request["id"]}
            print(json.dumps(frame).replace("$AGENT", agent), flush=True)
            if "method" in frame and "id" in frame:
                sys.stdin.readline()


def main(tape_path, *arguments):
    tape = json.loads(Path(tape_path).read_text())
    with open(f"{tape_path}.calls", "a") as calls:
        print(json.dumps(arguments), file=calls)
    for command in tape["commands"]:
        if set(command["when"]) <= set(arguments):
            if "--no-interactive" in arguments:
                sys.stdin.read()
            sys.stdout.write(command.get("stdout", ""))
            sys.stderr.write(command.get("stderr", ""))
            return command.get("exit", 0)
    if arguments[0] != "acp":
        return 2
    return play_acp(tape["acp"], arguments[arguments.index("--agent") + 1] if "--agent" in arguments else "")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
