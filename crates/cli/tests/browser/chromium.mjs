// Starts the Chromium on PATH, with the Playwright that scripts/test installs.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";

const { chromium } = createRequire(new URL("../../../../target/tools/playwright/", import.meta.url))("playwright-core");

export function startChromium() {
  const executablePath = process.env.PATH.split(":")
    .map((folder) => `${folder}/chromium`)
    .find(existsSync);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
