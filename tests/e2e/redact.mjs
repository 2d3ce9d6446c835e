// Reads a JSON list of log chunks on stdin, and prints each as the server at argv[2] would store it.
// With "cost" as argv[3], prints the processor's milliseconds for each instead, which a busy machine hardly changes.
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const heartbeat = `${process.argv[2]}/node_modules/@paperclipai/server/dist/services/heartbeat.js`;
const { compactRunLogChunk } = await import(pathToFileURL(heartbeat));

function cost(chunk) {
  const before = process.threadCpuUsage();
  for (let times = 1; ; times += 1) {
    compactRunLogChunk(chunk);
    const { user, system } = process.threadCpuUsage(before);
    // The clock ticks too seldom to time one call.
    if (user + system > 30_000) return (user + system) / 1000 / times;
  }
}

const answer = process.argv[3] === "cost" ? cost : (chunk) => compactRunLogChunk(chunk);
const answers = (await json(process.stdin)).map(answer);
process.stdout.write(JSON.stringify(answers), () => process.exit());
