// The set-up in the URL. Only what differs from the defaults is written, as `a.agent=dyna-q`.

import { $ } from "./dom.js";

export const query = new URLSearchParams(location.search);
const isTable = (value) => typeof value === "object" && value !== null;

// A maze's # and line ends would be unreadable once escaped.
const isLayout = (name) => name.endsWith("layout");
const spelled = (layout) => layout.trim().replaceAll("#", "x").replaceAll("\n", "-");
const drawn = (text) => text.replaceAll("x", "#").replaceAll("-", "\n");

/** Values come back as text. The server checks and converts them. */
export function fromAddress(defaults, prefix = "") {
  const read = ([name, value]) => {
    if (isTable(value)) return [name, fromAddress(value, `${prefix}${name}.`)];
    const text = query.get(prefix + name);
    return [name, text === null ? value : isLayout(name) ? drawn(text) : text];
  };
  return Object.fromEntries(Object.entries(defaults).map(read));
}

export function differences(values, defaults, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) => {
    if (isTable(value)) return differences(value, defaults[name] ?? {}, `${prefix}${name}.`);
    if (value === defaults[name]) return [];
    return [[prefix + name, isLayout(name) ? spelled(value) : value]];
  });
}

let wanted = location.href;
let timer = null;

/** Browsers limit how often the address may change, and a slider moves faster than that. */
export function toAddress(entries) {
  wanted = Object.assign(new URL(location), { search: new URLSearchParams(entries) }).href;
  if (timer === null) writeAddress();
}

function writeAddress() {
  timer = null;
  if (wanted === location.href) return;
  history.replaceState(null, "", wanted);
  timer = setTimeout(writeAddress, 350);
}

$("#copy-link").addEventListener("click", async ({ currentTarget: button }) => {
  await navigator.clipboard.writeText(wanted);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy link"), 1500);
});
