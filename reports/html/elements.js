// Building blocks. Strings become text nodes, never markup.

const report = JSON.parse(document.getElementById("overview").textContent);
const STATUSES = ["fail", "crash", "timeout", "xpass", "error", "xfail", "skip", "pass"];
const MEANINGS = {
  pass: "every check that ran held",
  fail: "a check failed",
  crash: "the subject raised an error or died",
  timeout: "the subject did not answer in time",
  skip: "did not run: the subject or this machine does not support it",
  xfail: "failed as its scenario declares",
  xpass: "passed, though its scenario declares a failure",
  error: "gdncheck itself failed",
};

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(3)) {
    if (child !== null && child !== undefined && child !== false && child !== "") element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en");
const badge = (status) => html("span", { class: `badge ${status}`, title: MEANINGS[status] }, status);

// A null figure was not finite.
const finiteOrInfinity = (figure) => (figure === null ? Infinity : figure);
const scientific = (figure) => (Number.isFinite(figure) ? figure.toExponential(1) : "not finite");

function shareOfLimit(score) {
  if (!Number.isFinite(score)) return "not finite";
  if (score <= 1) return `${Math.round(100 * score)}%`;
  return score < 1e5 ? `${score}×` : `${score.toExponential(0).replace("+", "")}×`;
}

function meter(score) {
  const fill = html("i", { class: score <= 1 ? "within" : "beyond", style: `width:${100 * Math.min(score, 1)}%` });
  return html("span", { class: "meter" }, html("b", {}, fill), shareOfLimit(score));
}

// Only the first `page` rows are built, and more on request, so that no size of run slows the page.
function table(columns, items, drawRow, page) {
  const body = html("tbody");
  const more = html("button", { class: "more", click: () => extend(Math.max(page, 500)) });
  let shown = 0;
  function extend(rows) {
    const next = items.slice(shown, shown + rows);
    body.append(...next.map(drawRow));
    shown += next.length;
    more.hidden = shown === items.length;
    more.textContent = `Show more (${count(items.length - shown)} left)`;
  }
  extend(page);
  const head = html("thead", {}, html("tr", {}, columns.map((column) => html("th", {}, column))));
  return html("div", { class: "table" }, html("table", {}, head, body), more);
}

const row = (...cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)));

const facts = (entries) =>
  html("dl", {}, entries.filter(([, value]) => value).map(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));

