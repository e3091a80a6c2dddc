// Measures what a command costs through this SDK, over what it costs through the Go API.
// The two take turns, so that both meet the same load.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { Sandbox } from "bvisor";

const WARM_UP = 100;
const ROUNDS = 1000;

const go = spawn(process.argv[2], { stdio: ["pipe", "pipe", "inherit"] });
const answers = createInterface(go.stdout)[Symbol.asyncIterator]();
const sb = new Sandbox();

const times = { go: [], node: [] };
for (let round = 0; round < WARM_UP + ROUNDS; round++) {
  go.stdin.write("\n");
  const answer = await answers.next();
  if (answer.done) throw new Error("the Go baseline has exited");
  times.go.push(Number(answer.value));

  const start = performance.now();
  await sb.run(["true"], { check: true });
  times.node.push(performance.now() - start);
}
go.stdin.end();
await sb.close();

const median = (all) => all.slice(WARM_UP).sort((a, b) => a - b)[ROUNDS >> 1];
const [base, ours] = [median(times.go), median(times.node)];
console.log(
  `true, median of ${ROUNDS}: Go API ${base.toFixed(2)} ms, TypeScript SDK ${ours.toFixed(2)} ms, ` +
    `${(ours - base).toFixed(2)} ms more, ratio ${(ours / base).toFixed(2)}`,
);
