// Everything about one case.

let detailLines = null;

function detailsOf(index) {
  detailLines ??= document.getElementById("details").textContent.split("\n");
  const details = JSON.parse(detailLines[index]);
  for (const check of details.checks) {
    check.tensors = check.tensors.map(([name, error, noise, score, region]) => ({
      name: report.words[name],
      error: finiteOrInfinity(error),
      noise: finiteOrInfinity(noise),
      score: finiteOrInfinity(score),
      region: report.words[region],
    }));
  }
  return details;
}

function block(title, note, ...contents) {
  const present = contents.flat().filter(Boolean);
  if (present.length === 0) return null;
  return html("section", {}, html("h3", {}, title), note && html("p", { class: "note" }, note), present);
}

function drawFinding(finding) {
  const isWarning = finding.severity === "warning";
  return html(
    "div",
    { class: `finding ${isWarning ? "xfail" : "fail"}` },
    html("p", {}, html("strong", {}, finding.fault), ` (${isWarning ? "warning" : finding.confidence}) `, finding.explanation),
    facts([["Where", finding.where], ["Evidence", finding.evidence], ["Fix", finding.fix]]),
  );
}

function drawReplay(command) {
  const code = html("code", {}, command);
  function copy() {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).catch(() => {}); // it stays selected, to be copied by hand
  }
  return html("div", { class: "replay" }, code, html("button", { click: copy }, "Copy"));
}

function drawTensors(tensors) {
  if (tensors.length === 0) return null;
  const worstFirst = tensors.toSorted((a, b) => Math.min(b.score, 1e300) - Math.min(a.score, 1e300));
  const draw = ({ name, error, noise, score, region }) =>
    row(html("code", {}, name), meter(score), scientific(error), scientific(noise), region);
  return table(["Tensor", "Share of limit", "Error", "Honest rounding", "Worst region"], worstFirst, draw, 10);
}

const isGradient = (tensor) => tensor.name.startsWith("d.");

function drawHeatMaps(checks) {
  const maps = checks.flatMap((check) =>
    ["Forward", "Backward"].map((direction) => {
      const taps = check.tensors.filter((it) => TAP.test(it.name) && isGradient(it) === (direction === "Backward"));
      const view = { layers: "each layer on the oracle's inputs", outputs: "end to end", gradients: "end to end" };
      return taps.length > 0 && heatMap(`${direction}, ${view[check.name] ?? check.name}`, taps);
    }),
  );
  return maps.some(Boolean) && html("div", { class: "maps" }, maps);
}

function drawCase(index) {
  const details = detailsOf(index);
  const { checks } = details;
  const ofCheck = (name) => checks.find((check) => check.name === name)?.tensors.filter((it) => !TAP.test(it.name)) ?? [];
  const subject = report.subjects.find(({ name }) => name === report.cases[index].subject);
  const drawCheck = (check) => row(badge(check.status), check.name, check.summary);
  return html(
    "div",
    { class: "case" },
    details.message && html("pre", {}, details.message),
    block("Diagnosis", "", details.findings.map(drawFinding)),
    block("Replay", "", details.replay && drawReplay(details.replay)),
    block(
      "Packed batch, and error by token",
      `${count(details.count)} ${details.count === 1 ? "sequence" : "sequences"} in ${count(details.tokens)} tokens; ` +
        "grey is padding. Each chart shows its check's worst tensor, as a share of the limit.",
      details.tokens > 0 && [batchStrip(details), checks.filter((it) => it.byToken.length > 0).map((it) => errorByToken(details, it))],
    ),
    block("Error by layer and stage", "As a share of the limit. Red is beyond it.", drawHeatMaps(checks)),
    block("Checks", "", checks.length > 0 && table(["Status", "Check", "Result"], checks, drawCheck, 50)),
    block("Outputs", "", drawTensors(ofCheck("outputs"))),
    block("Gradient health", "Each parameter's or input's gradient against the oracle's, the worst first.", drawTensors(ofCheck("gradients"))),
    block("Log", "", details.log && html("pre", {}, details.log)),
    html(
      "div",
      { class: "columns" },
      block("Case", "", facts([["scenario", details.file], ...Object.entries(details.settings), ["code paths", details.paths.join(", ")]])),
      block("Environment", "", facts(Object.entries(subject.environment))),
    ),
  );
}

