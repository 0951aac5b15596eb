// The verdict and the summary tables, and putting the page together.

function drawVerdict() {
  const chips = STATUSES.flatMap((status) => {
    const cases = report.cases.filter((it) => it.status === status).length;
    if (cases === 0 && !["pass", "fail", "skip"].includes(status)) return [];
    const attributes = { class: `chip ${cases ? status : "none"}`, title: MEANINGS[status], click: () => showCases({ status }) };
    return html("button", { ...attributes, ...(cases ? {} : { disabled: "" }) }, html("strong", {}, count(cases)), status);
  });
  const { device, gdncheck } = report.environment;
  const origin = [gdncheck && `gdncheck ${gdncheck}`, device, report.started?.replace("T", " ").replace("Z", " UTC")];
  return html(
    "header",
    { class: report.outcome === "pass" ? "pass" : "fail" },
    html("div", {},
      html("p", { class: "note" }, ["Gated DeltaNet conformance report", ...origin].filter(Boolean).join(" · ")),
      html("h1", {}, report.word),
      html("p", { id: "reason" }, report.reason)),
    html("div", { class: "chips" }, chips),
  );
}

function drawCell(cell) {
  if (typeof cell === "string") return cell;
  if (cell.cases.length === 0) return html("span", { class: `cell ${cell.status}` }, cell.text);
  return html("button", { class: `cell ${cell.status}`, click: () => showCases({ cases: cell.cases }) }, cell.text);
}

function drawTable({ id, title, note, columns, rows }) {
  const grid = rows.length > 0 && table(columns, rows, (cells) => row(...cells.map(drawCell)), 40);
  return html("section", { id }, html("h2", {}, title), note && html("p", { class: "note" }, note), grid);
}

function drawGlossary() {
  return html("footer", {}, facts([
    ["subject", "the implementation under test, which gets each batch packed and sharded"],
    ["oracle", "the equations in fp64, on each sequence alone, unsharded"],
    ["limit", "a small multiple of what honest rounding costs on the same inputs, for each tensor and region"],
    ...Object.entries(MEANINGS),
  ]));
}

function followLink() {
  const index = Number(location.hash.match(/^#case-(\d+)$/)?.[1]);
  if (index < report.cases.length) showCases({ cases: [index] });
}

const links = [...report.tables, { id: "cases", title: "Cases" }].map(({ id, title }) => html("a", { href: `#${id}` }, title));
document.body.append(html("main", {}, drawVerdict(), html("nav", {}, links), report.tables.map(drawTable), listSection, drawGlossary()));
refreshList();
followLink();
addEventListener("hashchange", followLink);
