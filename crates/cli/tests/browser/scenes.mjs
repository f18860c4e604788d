// What a user does in the viewer. `tests/cli/viewer/browser.rs` runs one scene: node scenes.mjs NAME ADDRESS…
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { startChromium } from "./chromium.mjs";

const TABS = ["Summary", "Timeline", "Flame graph", "Kernels"];
const UNITS = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 };
const browser = await startChromium();
const read = (name) => JSON.parse(readFileSync(name, "utf8"));
const complaints = [];

async function open(address) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  page.setDefaultTimeout(process.env.CI ? 120_000 : 20_000);
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("console", (message) => complaints.push(message.text()));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(address).origin) complaints.push(request.url());
  });
  await page.addInitScript(() =>
    addEventListener("drawn", ({ detail }) => {
      window.picture = detail.isSettled && detail.picture;
    }),
  );
  await page.goto(address);
  return page;
}

async function follow(scope, name) {
  await scope.getByRole("link", { name, exact: true }).first().click();
}

async function settled(page) {
  await page.locator("main > .side").first().waitFor();
  await page.locator('[aria-busy="true"]').first().waitFor({ state: "detached" });
}

const fact = (scope, name) => scope.locator(`dt:text-is("${name}") + dd`).first().innerText();

// Times are shown to three digits.
function assertTime(text, ns) {
  const [number, unit] = text.split(" ");
  assert.ok(Math.abs(number * UNITS[unit] - ns) <= 0.005 * Math.abs(ns) + 1, `${text} for ${ns}`);
}

async function rowsOf(scope, title) {
  const table = scope.getByRole("region", { name: title, exact: true });
  await table.waitFor();
  const headings = await table.locator("th").allInnerTexts();
  const cells = await table
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => [cell.textContent, cell.title])));
  return cells.map((row) => ({
    name: row[0][1],
    ...Object.fromEntries(row.map(([text], at) => [headings[at], text])),
  }));
}

async function assertTotals(scope, title, truths) {
  const rows = await rowsOf(scope, title);
  assert.ok(rows.length >= Math.min(8, truths.length));
  for (const [at, row] of rows.entries()) {
    assert.deepEqual([row.name, Number(row.count.replaceAll(",", ""))], [truths[at].name, truths[at].count]);
    assertTime(row.total, truths[at].total_ns);
  }
}

async function assertFindings(page, { findings }) {
  await settled(page);
  const gains = findings.map((finding) => `${(100 * finding.gain).toFixed()}%`);
  assert.ok(gains.length > 0);
  assert.deepEqual(await page.locator(".gain > b").allInnerTexts(), gains);
}

// The URL follows the view after a moment.
async function spanOf(page, isNew) {
  const span = (url) => ["from", "to"].map((key) => Number(new URLSearchParams(url.hash.slice(1)).get(key)));
  await page.waitForURL((url) => isNew(...span(url)));
  return span(new URL(page.url()));
}

const inkedPixels = (canvas) =>
  canvas.evaluate(
    (it) =>
      it
        .getContext("2d")
        .getImageData(0, 0, it.width, it.height)
        .data.filter((v, at) => at % 4 === 3 && v).length,
  );

async function findingToLine(...addresses) {
  const report = read("report.json");
  for (const address of addresses) {
    const page = await open(address);
    await assertFindings(page, report);
    await follow(page.getByRole("listitem").filter({ hasText: "leaves lanes idle" }), "The kernel");
    await page.getByRole("heading", { name: "gemm", exact: true }).waitFor();
    assert.equal(await fact(page, "launches"), String(report.kernels[0].count));
    assertTime(await fact(page, "total"), report.kernels[0].total_ns);
    assertTime(await fact(page, "median"), report.kernels[0].median_ns);

    const source = page.getByRole("region", { name: "Source" });
    assert.deepEqual(await source.locator("[aria-current] td").allInnerTexts(), ["90.0%", "8.0", "7", "x = y[i];"]);
    assert.match(await page.locator(".lit").innerText(), /LDG.E R2.*waiting for global or local memory/s);
    const lanes = () =>
      page.locator(".mask rect").evaluateAll((cells) => cells.map((it) => +it.matches(".active")).join(""));
    assert.equal(await lanes(), "1".repeat(8).padEnd(32, "0"));

    await source.getByText("threadIdx.x").click();
    assert.equal(await lanes(), "1".repeat(32));
    await page.waitForURL(/line=kernel.cu%3A3/);
    const shared = await open(page.url());
    assert.match(await shared.locator(".code [aria-current]").innerText(), /threadIdx/);
    await page.goBack();
    await assertFindings(page, report);
  }
}

async function measuredFindingToLine(...addresses) {
  const [report, [hottest]] = [read("report.json"), read("annotate.json").kernels];
  for (const address of addresses) {
    const page = await open(address);
    await assertFindings(page, report);
    await follow(page.getByRole("listitem").filter({ hasText: "bound by memory" }), "The kernel");
    await page.getByRole("heading", { name: "chase", exact: true }).waitFor();
    assertTime(await fact(page, "total"), report.kernels[0].total_ns);
    const cells = await page.getByRole("region", { name: "Source" }).locator("[aria-current] td").allInnerTexts();
    assert.equal(cells[0], `${((100 * hottest.lines[0].samples) / hottest.samples).toFixed(1)}%`);
    assert.match(cells.at(-1), /the hot line/);
  }
}

async function exploreTimeline(page, report) {
  await follow(page, "Summary");
  await follow(page, "Some steps on the timeline");
  const [canvas, details] = [
    page.getByRole("img", { name: "Timeline" }),
    page.getByRole("region", { name: "Details" }),
  ];
  const [from, to] = await spanOf(page, (from) => from > 0);
  assert.equal(to - from, 3 * report.steps.p50_ns);
  await page.waitForFunction(() => window.picture?.names?.some(([name]) => name === "backward"));
  await page.getByText("Critical path", { exact: true }).nth(1).waitFor();
  assert.ok((await inkedPixels(canvas)) > 50_000);

  await canvas.hover();
  await page.keyboard.press("w");
  const [zoomed] = await spanOf(page, (start, end) => end - start < to - from);
  await page.keyboard.press("d");
  await spanOf(page, (start) => start > zoomed);

  await page.keyboard.press("/");
  await page.keyboard.type("layer_norm_kernel");
  await page.keyboard.press("Enter");
  await details.getByRole("heading", { name: "layer_norm_kernel" }).waitFor();
  assert.match(await fact(details, "range"), /step › forward/);
  assert.match(
    await details.getByRole("region", { name: "Launched from" }).locator(".origin").innerText(),
    /train_step.py:\d+/,
  );
  const start = await fact(details, "start");
  await page.keyboard.press("Escape");
  await page.keyboard.press("[");
  await details.getByRole("heading", { name: "cuLaunchKernel" }).waitFor();
  await page.keyboard.press("]");
  await details.getByRole("heading", { name: "layer_norm_kernel" }).waitFor();
  assert.equal(await fact(details, "start"), start);

  // All of the stream that has the work.
  await page.keyboard.press("Escape");
  await page.keyboard.press("0");
  await spanOf(page, (_, end) => end === 0);
  await page.reload();
  await page.waitForFunction(() => window.picture);
  const [box, label] = [await canvas.boundingBox(), await page.getByText("GPU 0 stream 7").boundingBox()];
  await page.mouse.move(box.x + 1, label.y + 6);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width - 1, label.y + 6);
  await page.mouse.up();
  const selected = (await rowsOf(details, "Selection")).filter((row) => row.kind === "kernel");
  for (const [at, kernel] of report.kernels.slice(0, 8).entries()) {
    assert.deepEqual([selected[at].name, selected[at].count], [kernel.name, kernel.count.toLocaleString("en-US")]);
    assertTime(selected[at].total, kernel.total_ns);
  }
  await follow(details, "Its flame graph");
  await page.getByText("Of the selection").waitFor();
  assert.ok(await page.getByRole("button", { name: "CPU –" }).isDisabled());
}

async function training(address, file) {
  const report = read("report.json");
  for (const where of [file, address]) {
    const page = await open(where);
    await assertFindings(page, report);
    assertTime(await fact(page, "wall time"), report.duration_ns);
    assert.equal(await fact(page, "kernels"), report.gpu.kernel_count.toLocaleString("en-US"));
    await assertTotals(page, "Kernels", report.kernels);
    await assertTotals(page, "Ranges", report.ranges);
    await assertTotals(page, "Calls", report.calls);

    await follow(page, "Its stacks");
    await page.waitForURL(/focus=\d+/);
    assert.doesNotMatch(await page.getByText("frames that match").innerText(), /^0 ns/);
    await page.getByRole("button", { name: "GPU " }).click();
    const gpuNs = [...report.kernels, ...report.copies].reduce((sum, row) => sum + row.total_ns, 0);
    assertTime((await page.getByRole("button", { name: "GPU " }).innerText()).slice(4), gpuNs);
    const line = report.lines.find((it) => it.file.endsWith("train_step.py") && it.line === 73);
    await page.getByLabel("Search frames").fill("train_step.py:73");
    assertTime(await page.getByText("frames that match").innerText(), line.gpu_ns);
    assert.ok((await inkedPixels(page.getByRole("img"))) > 50_000);

    await follow(page, "Kernels");
    await page.getByLabel("Filter kernels").waitFor();
    assert.equal((await rowsOf(page, "Kernels")).length, report.kernels.length);
    await page.getByRole("button", { name: "count" }).click();
    assert.equal(
      (await rowsOf(page, "Kernels"))[0].count,
      Math.max(...report.kernels.map((it) => it.count)).toLocaleString("en-US"),
    );

    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await paper();
    await page.getByRole("button", { name: "Dark" }).click();
    assert.notEqual(await paper(), light);

    await follow(page, "Timeline");
    await page.waitForFunction(() => window.picture?.names?.some(([name]) => name === "step"));
    if (where === address) await exploreTimeline(page, report);
  }
}

async function insideKernels(sampled, counted) {
  const [kernel] = read("annotate.json").kernels;
  const page = await open(sampled);
  await follow(page.getByRole("region", { name: "Inside kernels" }), "chase");
  assert.match(await page.locator(".code [aria-current]").innerText(), /the hot line/);
  const card = page.getByRole("region", { name: "Stalls and lanes" });
  assert.equal(await fact(card, "samples"), kernel.lines[0].samples.toLocaleString("en-US"));
  await page.getByText("8 of 32 lanes; inlined").click();
  assert.equal(await fact(card, "mean lanes"), "8.0 of 32");
  await page.getByRole("button", { name: "Its first launch" }).click();
  await page.getByRole("region", { name: "Details" }).getByRole("heading", { name: "chase" }).waitFor();

  const plot = await open(`${counted}#tab=kernels`);
  await plot.getByText("memory, 3.35 TB/s").waitFor();
  const [dot, roof] = [plot.locator("circle.compute").first(), plot.locator("line.roof").nth(1)];
  const below = (await dot.getAttribute("cy")) - (await roof.getAttribute("y1"));
  assert.ok(below > 0 && below < 5, `the product is ${below} pixels under the tensor cores' roof`);
  await dot.click();
  await plot.getByText("Bound by compute: tensor").waitFor();
}

async function sideBySide(address) {
  const [page, { time }] = [await open(address), read("diff.json")];
  await settled(page);
  const [a, b] = await page.locator(".side").allInnerTexts();
  assert.deepEqual(
    [a, b].map((text) => text.includes("A synchronisation empties")),
    [true, false],
  );
  await follow(page, "Changes");
  assertTime(await fact(page, "A"), time.a_ns);
  assert.equal(await fact(page, "change"), `${time.percent.toFixed(1)}%`);
  await follow(page, "Timeline");
  await page.waitForFunction(() => window.picture);
  assert.equal(await page.getByRole("img", { name: "Timeline" }).count(), 2);
}

async function hostileNames(...addresses) {
  const text = "</script><img src=x onerror=window.harmed=1>";
  for (const address of addresses) {
    const page = await open(address);
    const frame = address.endsWith("notebook.html")
      ? await (await page.waitForSelector("iframe")).contentFrame()
      : page;
    const assertHarmless = async () => {
      await settled(frame);
      assert.deepEqual(await frame.evaluate(() => [window.harmed, document.images.length]), [undefined, 0]);
    };
    for (const title of ["Kernels", "Ranges"]) assert.ok((await rowsOf(frame, title))[0].name.startsWith(text));
    await follow(frame, "The kernel");
    assert.ok((await frame.locator(".code [aria-current]").innerText()).includes(text));
    await assertHarmless();
    for (const tab of TABS) {
      await follow(frame, tab);
      await assertHarmless();
    }
    await follow(frame, "Timeline");
    await frame.getByText("stream 0").waitFor();
    const canvas = frame.getByRole("img", { name: "Timeline" });
    for (
      let x = 200;
      !(await frame.getByRole("tooltip").isVisible()) || !(await frame.getByRole("tooltip").innerText()).includes(text);
      x += 7
    ) {
      await canvas.hover({ position: { x: x % 900, y: 40 } });
      assert.ok(x < 3000, "the range has no tooltip");
    }
    if (address.startsWith("http")) {
      await page.mouse.down();
      await page.mouse.up();
      await page.getByRole("region", { name: "Details" }).getByText(text).first().waitFor();
    }
    await assertHarmless();
  }
}

async function empty(...addresses) {
  const remarks = ["has no events", "no events on a timeline", "no samples, waits or GPU work", "has no kernels"];
  for (const address of addresses) {
    const page = await open(address);
    for (const [at, tab] of TABS.entries()) {
      await follow(page, tab);
      await page.getByText(remarks[at]).waitFor();
    }
  }
}

try {
  const [scene, ...addresses] = process.argv.slice(2);
  const scenes = { findingToLine, measuredFindingToLine, training, insideKernels, sideBySide, hostileNames, empty };
  await scenes[scene](...addresses);
} finally {
  await browser.close();
  if (complaints.length > 0) console.error(complaints.join("\n"));
}
assert.deepEqual(complaints, []);
