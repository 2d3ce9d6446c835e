// Paperclip calls the codec synchronously, so the shim has its own copy of Python's.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Rig } from "./rig.mjs";

for (const engine of ["acp", "cli"]) {
  test(`a session of the ${engine} lane resumes after being stored`, async (t) => {
    const rig = new Rig(t);
    const adapter = await rig.load();
    const { serialize, deserialize, getDisplayId } = adapter.sessionCodec;
    const first = await rig.run(adapter, { engine });
    const params = { ...first.sessionParams, fromALaterVersion: [1] };

    const sessionParams = deserialize(JSON.parse(JSON.stringify(serialize(params))));
    await rig.run(adapter, { engine }, { runtime: { sessionParams } });

    assert.deepEqual(sessionParams, params);
    const id = getDisplayId(sessionParams);
    assert.deepEqual(rig.journal("prompt").map((prompt) => prompt.sessionId), [id, id]);
  });
}

test("what names no session is no session", async (t) => {
  const { sessionCodec } = await new Rig(t).load();

  for (const stored of [null, undefined, "id", 7, [], {}, { cwd: "/" }, { sessionId: " " }, { acpSessionId: 7 }]) {
    for (const convert of Object.values(sessionCodec)) assert.equal(convert(stored), null);
  }
});
