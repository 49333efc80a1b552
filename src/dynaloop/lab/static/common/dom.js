// Building elements and controls. Text always goes in as text, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const grouped = new Intl.NumberFormat("en-US");
export const count = (number) => grouped.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const fixed = (number, digits) => number.toFixed(digits).replace("-", "−");
export const span = (className, ...children) => element("span", { className }, ...children);

export function table(columns, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => line("td", cells)));
  return element("table", {}, element("thead", {}, line("th", columns)), body);
}

/** A labelled range. With `stops`, it steps through those values instead of from min to max. */
export function slider({ label, hint, stops, format = String, ...range }, onInput) {
  const limits = stops ? { min: 0, max: stops.length - 1, step: 1 } : { step: 1, ...range };
  const input = element("input", { type: "range", ariaLabel: label, ...limits });
  const shown = element("span", { ariaHidden: "true" });
  const root = element("label", { className: "slider" }, label, shown, input);
  if (hint) root.append(element("small", {}, hint));

  function show(value) {
    const gaps = stops?.map((stop) => Math.abs(stop - value));
    input.value = stops ? gaps.indexOf(Math.min(...gaps)) : value;
    shown.textContent = input.ariaValueText = format(value);
    const share = (input.value - limits.min) / (limits.max - limits.min);
    input.style.setProperty("--share", `${100 * share}%`);
  }

  input.addEventListener("input", () => {
    const value = stops ? stops[input.value] : input.valueAsNumber;
    show(value);
    onInput(value);
  });
  return { root, input, show };
}
