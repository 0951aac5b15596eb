// The pictures of one case. The strip and the error charts share an axis, so that they line up.

const CHART = { width: 1000, left: 56, right: 8 };
const tokenAxis = (tokens) => (token) => CHART.left + ((CHART.width - CHART.left - CHART.right) * token) / tokens;
const canvas = (height, label, ...shapes) =>
  svg("svg", { viewBox: `0 0 ${CHART.width} ${height}`, role: "img", "aria-label": label, class: label }, shapes);

function batchStrip({ tokens, sequences, count: sequenceCount }) {
  const x = tokenAxis(tokens);
  const box = (start, end, kind, title) =>
    svg("rect", { x: x(start), width: Math.max(x(end) - x(start), 0.4), y: 2, height: 24, class: kind }, svg("title", {}, title));
  const shapes = [box(0, tokens, "padding", "padding")];
  sequences.forEach(([start, length], i) => {
    if (length === 0) return;
    shapes.push(box(start, start + length, i % 2 ? "odd" : "even", `sequence ${i}: ${length} tokens from ${start}`));
    if (x(length) - x(0) > 9 * String(length).length + 4) {
      shapes.push(svg("text", { x: x(start + length / 2), y: 18, class: "length" }, length));
    }
  });
  if (sequences.length < sequenceCount) {
    const [start, length] = sequences.at(-1) ?? [0, 0];
    shapes.push(box(start + length, tokens, "unlisted", `${count(sequenceCount - sequences.length)} more sequences`));
  }
  return canvas(28, "strip", svg("text", { x: CHART.left - 6, y: 18, class: "tick" }, "batch"), shapes);
}

function errorByToken({ tokens, sequences }, check) {
  const [top, bottom] = [20, 112];
  const scores = check.byToken.map(finiteOrInfinity);
  const lowest = -2;
  const highest = Math.max(0.5, Math.ceil(Math.log10(Math.max(1, ...scores.filter(Number.isFinite)))));
  const x = tokenAxis(tokens);
  const y = (score) => bottom - (bottom - top) * Math.min(1, Math.max(0, (Math.log10(score) - lowest) / (highest - lowest)));
  const across = (score, kind) => svg("line", { x1: x(0), x2: x(tokens), y1: y(score), y2: y(score), class: kind });

  const shapes = [svg("text", { x: x(0), y: 14, class: "caption" }, check.name)];
  const stride = Math.ceil((highest - lowest) / 6);
  for (let power = Math.ceil(lowest / stride) * stride; power <= highest; power += stride) {
    const score = 10 ** power;
    shapes.push(across(score, "grid"));
    shapes.push(svg("text", { x: CHART.left - 6, y: y(score) + 4, class: "tick" }, power ? shareOfLimit(score) : "limit"));
  }
  scores.forEach((score, bin) => {
    const [start, end] = [bin, bin + 1].map((edge) => Math.ceil((edge * tokens) / scores.length));
    const place = end - start > 1 ? `tokens ${start} to ${end - 1}` : `token ${start}`;
    const bar = { x: x(start), width: x(end) - x(start), y: y(score), height: bottom - y(score) };
    shapes.push(svg("rect", { ...bar, class: score <= 1 ? "within" : "beyond" }, svg("title", {}, `${place}: ${shareOfLimit(score)}`)));
  });
  // More boundaries than this would hide the bars; the strip still shows them.
  if (sequences.length <= 200) {
    const edges = new Set(sequences.flatMap(([start, length]) => [start, start + length]));
    shapes.push(svg("path", { d: [...edges].map((edge) => `M${x(edge)} ${top}V${bottom}`).join(""), class: "boundary" }));
  }
  shapes.push(across(1, "limit"));
  shapes.push(svg("text", { x: x(0), y: bottom + 13, class: "caption" }, "token 0"));
  shapes.push(svg("text", { x: x(tokens), y: bottom + 13, class: "tick" }, count(tokens)));
  return canvas(bottom + 18, "by-token", shapes);
}

const TAP = /^(?:d\.)?(?:layers\.(\d+)|stages)\.(.+)$/;
const STAGES = ["input", "conv", "delta_rule", "gated_norm", "attention", "mixer", "router", "mlp", "output"];

// The parts of a stage, such as conv.q and conv.k, share its cell, which shows the worst.
function heatMap(title, tensors) {
  const layers = new Map();
  for (const tensor of tensors) {
    const [, layer = "", part] = tensor.name.match(TAP);
    const stage = part.split(".")[0];
    if (!layers.has(layer)) layers.set(layer, new Map());
    if (!(layers.get(layer).get(stage)?.score >= tensor.score)) layers.get(layer).set(stage, tensor);
  }
  const present = new Set([...layers.values()].flatMap((cells) => [...cells.keys()]));
  const stages = [...new Set([...STAGES, ...present])].filter((stage) => present.has(stage));
  function cell(tensor) {
    if (!tensor) return html("td");
    const heat = tensor.score <= 1 ? 0.45 * tensor.score : Math.min(0.85, 0.35 + 0.2 * Math.log10(tensor.score));
    const text = Number.isFinite(tensor.score) ? shareOfLimit(tensor.score) : "NaN";
    const hint = `${tensor.name}: error ${scientific(tensor.error)}, rounding ${scientific(tensor.noise)}, at ${tensor.region}`;
    return html("td", { class: tensor.score <= 1 ? "within" : "beyond", style: `--heat:${100 * heat}%`, title: hint }, text);
  }
  const rows = [...layers]
    .sort(([a], [b]) => a - b)
    .map(([layer, cells]) => html("tr", {}, html("th", {}, layer), stages.map((stage) => cell(cells.get(stage)))));
  const head = html("tr", {}, html("th", {}, layers.has("") ? "" : "layer"), stages.map((stage) => html("th", {}, stage.replace("_", " "))));
  return html("table", { class: "heat" }, html("caption", {}, title), head, rows);
}

