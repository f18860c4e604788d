// One tab of a headless Chromium. Playwright would have the tab keep every response, which would count as its memory.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const FLAGS = [
  "--headless",
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
  "--remote-debugging-pipe",
  ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
];

export const peakMegabytes = (pid) => readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] * 0.001024;

export async function openTab(width, height) {
  const profile = mkdtempSync(join(tmpdir(), "chromium-"));
  const browser = spawn("chromium", [...FLAGS, `--user-data-dir=${profile}`], {
    stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"],
  });
  const waiting = [];
  let unread = "";
  browser.stdio[4].setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    for (const message of messages.map((it) => JSON.parse(it))) waiting[message.id]?.(message);
  });
  const send = (method, params, sessionId) =>
    new Promise((resolve, reject) => {
      const id = waiting.push(({ result, error }) => (error ? reject(new Error(error.message)) : resolve(result))) - 1;
      browser.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    });
  const { targetId } = await send("Target.createTarget", { url: "about:blank" });
  const { sessionId } = await send("Target.attachToTarget", { targetId, flatten: true });
  await send("Page.enable", {}, sessionId);
  await send("Emulation.setDeviceMetricsOverride", { width, height, deviceScaleFactor: 1, mobile: false }, sessionId);
  // It is busy for a while after its start.
  await sleep(2000);

  const evaluate = async (code, argument) => {
    const expression = `(${code})(${JSON.stringify(argument)})`;
    const { result, exceptionDetails } = await send(
      "Runtime.evaluate",
      { expression, awaitPromise: true, returnByValue: true },
      sessionId,
    );
    if (exceptionDetails) throw new Error(result.description);
    return result.value;
  };
  return {
    evaluate,
    async go(url, before = () => {}) {
      await send("Page.addScriptToEvaluateOnNewDocument", { source: `(${before})()` }, sessionId);
      await send("Page.navigate", { url }, sessionId);
    },
    async until(isSo) {
      while (!(await evaluate(isSo))) await sleep(100);
    },
    async peakMegabytes() {
      const { processInfo } = await send("SystemInfo.getProcessInfo");
      return Math.max(...processInfo.filter(({ type }) => type === "renderer").map(({ id }) => peakMegabytes(id)));
    },
    async close() {
      send("Browser.close");
      await once(browser, "exit");
      rmSync(profile, { recursive: true, maxRetries: 10 });
    },
  };
}
