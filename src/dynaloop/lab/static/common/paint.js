// The style sheet's colours for canvases, in the current theme, and the shapes they share.

import { $, element } from "./dom.js";

const NAMES = "real imagined value rival ink soft card well rule fog fog-line wall believed-wall";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;
const painters = [];

export const colours = {};
export const font = (size, weight = 400) => `${weight} ${size}px Inter, system-ui, sans-serif`;

function refresh() {
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  const probe = document.body.appendChild(element("i"));
  for (const name of NAMES.split(" ")) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  for (const paint of painters) paint();
}

/** `paint` runs again when the theme, the font or the width of `node` changes. */
export function repaintWith(node, paint) {
  let width = node.clientWidth;
  painters.push(paint);
  new ResizeObserver(() => {
    if (width !== node.clientWidth) requestAnimationFrame(paint);
    width = node.clientWidth;
  }).observe(node);
}

/** A cleared, sharp context in CSS pixels. */
export function surface(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { lineCap: "round", lineJoin: "round", textAlign: "center" });
  Object.assign(pen, { textBaseline: "middle", font: font(11) });
  return { pen, width, height };
}

export function line(pen, points, colour, width = 1, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).setLineDash(dashes);
  pen.stroke();
  pen.setLineDash([]);
}

export function disc(pen, x, y, radius, fill, edge = null, width = 2) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  if (fill) Object.assign(pen, { fillStyle: fill }).fill();
  if (edge) Object.assign(pen, { strokeStyle: edge, lineWidth: width }).stroke();
}

export function label(pen, text, x, y, colour = colours.soft, textAlign = "center") {
  Object.assign(pen, { fillStyle: colour, textAlign }).fillText(text, x, y);
}

$("#theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches;
  localStorage.theme = dark ? "light" : "dark";
  refresh();
});
systemIsDark.addEventListener("change", refresh);
document.fonts.addEventListener("loadingdone", refresh);
refresh();
