// The colours of what is drawn on a canvas. Those of the page itself are in style.css.

export const isDark = () => document.documentElement.dataset.theme === "dark";

/** @type {(name: string) => string} */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @type {(text: string, seed?: number) => number} */
export const hashOf = (text, seed = 0x811c9dc5) => {
  let hash = seed;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return (hash ^ (hash >>> 15)) >>> 0;
};

/** Each kind has a stretch of the colour wheel: its middle, its half-width and its saturation. */
const HUES = new Map([
  ["python", [215, 14, 62]],
  ["function", [215, 24, 62]],
  ["traced", [255, 22, 50]],
  ["range", [245, 45, 52]],
  ["native", [38, 12, 72]],
  ["cpu", [38, 0, 72]],
  ["sample", [38, 22, 72]],
  ["call", [22, 16, 74]],
  ["kernel", [145, 50, 48]],
  ["wave", [145, 50, 48]],
  ["graph", [145, 0, 48]],
  ["instruction", [90, 70, 52]],
  ["PC sample", [90, 70, 52]],
  ["gpu_line", [85, 14, 56]],
  ["copy", [315, 18, 52]],
  ["memset", [290, 0, 40]],
  ["communication", [340, 0, 60]],
  ["omp parallel", [185, 0, 50]],
  ["jit", [185, 12, 50]],
  ["mark", [0, 0, 70]],
  ["unfinished", [0, 0, 80]],
]);

/** A name keeps its colour in every view and recording. Waits and the like are grey. @type {(kind: string, name: string) => number[]} */
export const redGreenBlue = (kind, name) => {
  const [[middle, spread, saturation], hash] = [HUES.get(kind) ?? [220, 0, 8], hashOf(name)];
  const hue = middle + spread * ((hash % 201) / 100 - 1) + 360;
  // Samples are too thin to be seen in a pale colour, and have no text on them.
  const lightness = ((kind.endsWith("sample") ? 45 : isDark() ? 30 : 68) + ((hash >>> 8) % 11)) / 100;
  const reach = ((isDark() ? saturation - 6 : saturation) / 100) * Math.min(lightness, 1 - lightness);
  return [0, 8, 4].map((channel) => {
    const turn = (channel + hue / 30) % 12;
    return Math.round(255 * (lightness - reach * Math.max(-1, Math.min(turn - 3, 9 - turn, 1))));
  });
};

/** @type {(kind: string, name: string) => string} */
export const colourOf = (kind, name) => `rgb(${redGreenBlue(kind, name).join(" ")})`;
