// The list of cases, with its filters. Failures come first.

const PAGE = 50;
const statusRank = (index) => STATUSES.indexOf(report.cases[index].status);
const listOrder = [...report.cases.keys()].sort((a, b) => statusRank(a) - statusRank(b) || a - b);
const searchable = report.cases.map(({ name, failed, faults }) => [name, ...failed, ...faults].join(" ").toLowerCase());

const choice = (id, label, values) =>
  html("select", { id, "aria-label": label, change: () => refreshList() },
    html("option", { value: "" }, label), values.map((value) => html("option", { value }, value)));
const filters = {
  text: html("input", { id: "search", type: "search", placeholder: "Name, failed check or fault", "aria-label": "Search", input: () => refreshList() }),
  status: choice("status", "Any status", STATUSES.filter((status) => report.cases.some((it) => it.status === status))),
  subject: choice("subject", "Any subject", report.subjects.map(({ name }) => name)),
};
let chosen = null; // the cases behind a cell that was clicked
const listCount = html("span", { id: "count", class: "note" });
const listBody = html("div");
const listSection = html(
  "section",
  { id: "cases" },
  html("h2", {}, "Cases"),
  html("div", { class: "filters" }, Object.values(filters), html("button", { click: () => showCases() }, "Clear"), listCount),
  listBody,
);

function toggleCase(line, index) {
  const wasOpen = line.classList.contains("open");
  line.classList.toggle("open");
  line.querySelector("button").setAttribute("aria-expanded", !wasOpen);
  if (wasOpen) line.nextElementSibling.remove();
  else line.after(html("tr", { class: "opened" }, html("td", { colspan: 7 }, drawCase(index))));
}

function drawCaseRow(index) {
  const { name, subject, status, score, failed, faults, seconds } = report.cases[index];
  const line = row(
    badge(status),
    html("button", { class: "name", "aria-expanded": false }, name),
    subject,
    score === undefined ? "" : meter(finiteOrInfinity(score)),
    failed.length > 2 ? `${failed[0]} and ${failed.length - 1} more` : failed.join(", "),
    faults.join(", "),
    `${(seconds ?? 0).toFixed(1)} s`,
  );
  line.classList.add("line");
  line.addEventListener("click", () => {
    toggleCase(line, index);
    history.replaceState(null, "", line.classList.contains("open") ? `#case-${index}` : "#cases");
  });
  return line;
}

function refreshList() {
  const words = filters.text.value.toLowerCase().split(/\s+/);
  const matching = listOrder.filter(
    (index) =>
      (!chosen || chosen.has(index)) &&
      ["status", "subject"].every((key) => !filters[key].value || filters[key].value === report.cases[index][key]) &&
      words.every((word) => searchable[index].includes(word)),
  );
  listCount.textContent = `${count(matching.length)} of ${count(report.cases.length)}`;
  listBody.replaceChildren(table(["Status", "Case", "Subject", "Share of limit", "Failed checks", "Findings", "Time"], matching, drawCaseRow, PAGE));
  if (matching.length === 1) toggleCase(listBody.querySelector(".line"), matching[0]);
}

function showCases({ cases = null, status = "" } = {}) {
  chosen = cases && new Set(cases);
  filters.text.value = filters.subject.value = "";
  filters.status.value = status;
  refreshList();
  listSection.scrollIntoView();
}

