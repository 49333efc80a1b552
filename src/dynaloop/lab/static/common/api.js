// Talking to the lab's server, and telling the user when that is slow or fails.

import { $, element } from "./dom.js";

const LOST = "The lab has lost its connection. Start it again with “dynaloop lab”, then reconnect.";
const PATIENCE_MS = 700;
const notice = $("#notice");

export function say(text, action = "Dismiss", onAction = () => {}) {
  const onclick = () => (hush(), onAction());
  notice.className = "";
  notice.replaceChildren(text, element("button", { onclick }, action));
}

export function hush() {
  notice.className = "";
  notice.replaceChildren();
}

/** Explains a wait, unless it is over too soon to notice. */
export async function patiently(text, promise) {
  const timer = setTimeout(() => {
    notice.className = "busy";
    notice.replaceChildren(text);
  }, PATIENCE_MS);
  try {
    return await promise;
  } finally {
    clearTimeout(timer);
    if (notice.className) hush();
  }
}

/** A failure has the HTTP `status`, which is 0 if the server did not answer. */
async function send(path, body, read) {
  const headers = { "content-type": "application/json" };
  let response, content;
  try {
    response = await fetch(`/api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    if (response.status < 500) content = await response[response.ok ? read : "json"]();
  } catch {
    throw Object.assign(new Error(LOST), { status: 0 });
  }
  if (response.ok) return content;
  const message = content?.error ?? "The lab ran into a fault. Its terminal has the details.";
  throw Object.assign(new Error(message), { status: response.status });
}

export const post = (path, body = {}) => send(path, body, "json");

export async function download(path, body, filename) {
  const blob = await patiently("Drawing the report…", send(path, body, "blob"));
  const href = URL.createObjectURL(blob);
  element("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Offers `retry` when the connection is lost. */
export function report(error, retry) {
  if (error.status === undefined) throw error;
  if (error.status === 0) say(error.message, "Reconnect", retry);
  else say(error.message);
}
