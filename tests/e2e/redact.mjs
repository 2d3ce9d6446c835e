// Reads a JSON list of log chunks on stdin, and prints each as the server at argv[2] would store it.
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const heartbeat = `${process.argv[2]}/node_modules/@paperclipai/server/dist/services/heartbeat.js`;
const { compactRunLogChunk } = await import(pathToFileURL(heartbeat));
const stored = (await json(process.stdin)).map((chunk) => compactRunLogChunk(chunk));
process.stdout.write(JSON.stringify(stored), () => process.exit());
