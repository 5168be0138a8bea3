// Fills in the report. Text from the model only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const kernels = report.kernels.map((kernel, index) => ({ ...kernel, index }));
const isTimed = "median_ms" in report;
const LANGUAGES = { ptx: "PTX", cl: "OpenCL C", metal: "MSL" };

function element(tag, content = [], attributes = {}, namespace = document.body.namespaceURI) {
  const made = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of [content].flat()) made.append(child);
  return made;
}

const shape = (tag, attributes, content) =>
  element(tag, content, attributes, byId("roofline").namespaceURI);
const row = (cells) => element("tr", cells.map((cell) => element("td", cell)));

function scaled(amount, step, units) {
  let unit = 0;
  for (; amount >= 999.5 && unit + 1 < units.length; unit++) amount /= step;
  return `${Number(amount.toPrecision(3))} ${units[unit]}`;
}

const time = (microseconds) => scaled(microseconds, 1000, ["µs", "ms", "s"]);
const bytes = (count) => scaled(count, 1024, ["bytes", "KiB", "MiB", "GiB", "TiB"]);
const flops = (count) => scaled(count, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const ratio = (part, whole) => (whole > 0 ? part / whole : 0);
const sum = (list, key) => list.reduce((total, item) => total + item[key], 0);

// ---- Costs. A group is a kernel with its repeats; with no times, its bytes stand for its cost. ----

const COST = isTimed ? "microseconds" : "bytes";
const totalCost = sum(kernels, COST);

function asGroup(members) {
  const group = { ...members[0], count: members.length };
  group.share = ratio(sum(members, COST), totalCost);
  group.operators = [...new Set(group.nodes.map((node) => node.op))].join(", ");
  group.result = group.nodes.at(-1)?.shape ?? "";
  if (isTimed) {
    group.microseconds = sum(members, "microseconds") / members.length;
    const slowdown = ratio(members[0].microseconds, group.microseconds);
    for (const rate of ["gb_per_s", "tflop_per_s", "share_of_limit"]) group[rate] *= slowdown;
  }
  return group;
}

const repeats = new Map();
for (const kernel of kernels) {
  if (!repeats.has(kernel.drawn_as)) repeats.set(kernel.drawn_as, []);
  repeats.get(kernel.drawn_as).push(kernel);
}
const folded = [...repeats.values()].map(asGroup);
const unfolded = kernels.map((kernel) => asGroup([kernel]));
const largestShare = folded.reduce((most, group) => Math.max(most, group.share), 0);

function colour(group) {
  const heat = ratio(group.share, largestShare);
  return `hsl(${48 - 38 * heat} 100% ${96 - 34 * heat}%)`;
}

// ---- The summary ----

function showSummary() {
  document.title = `${report.model} - Ingot`;
  byId("model").textContent = report.model;
  const precision = report.precision === "f16" ? ", in f16" : "";
  byId("device").textContent = `${report.device} (${report.device_name})${precision}`;
  const figures = [
    isTimed && [`median of ${report.runs} runs`, time(1000 * report.median_ms)],
    isTimed && ["kernels, timed one by one", time(totalCost)],
    ["kernels", kernels.length],
    ["arithmetic", flops(sum(kernels, "flops"))],
    ["read and written", bytes(sum(kernels, "bytes"))],
    !isTimed && ["weights", bytes(report.weight_bytes)],
    !isTimed && ["scratch memory", bytes(report.scratch_bytes)],
    ["compile", time(1000 * report.compile_ms)],
    report.host_nodes.length > 0 && ["nodes on the host", report.host_nodes.length],
  ];
  for (const [label, value] of figures.filter(Boolean))
    byId("figures").append(element("div", [element("dt", label), element("dd", value)]));

  const values = (kind) =>
    (report[`${kind}s`] ?? []).map((x) => [kind, x.name, `${x.type} ${x.shape?.join("x") ?? ""}`]);
  const metadata = (report.metadata ?? []).map((x) => ["metadata", x.name, x.text ?? bytes(x.bytes)]);
  const rows = [...["input", "output", "state"].flatMap(values), ...metadata];
  byId("about").hidden = rows.length === 0;
  byId("about").lastChild.replaceWith(element("table", rows.map(row)));
}

// ---- The chosen kernel ----

let chosen = null;
let showsDeviceCode = false;

function markChosen() {
  for (const each of document.querySelectorAll("[data-kernel]")) {
    const isOwnRow = each.localName === "tr" && !byId("folds").checked;
    const wanted = isOwnRow ? chosen.index : chosen.drawn_as;
    each.classList.toggle("chosen", Number(each.dataset.kernel) === wanted);
  }
}

function showCode() {
  const views = [["IR", chosen.ir, false]];
  if ("code" in chosen) views.push([LANGUAGES[chosen.language], chosen.code, true]);
  const shown = showsDeviceCode ? views.at(-1) : views[0];
  const tabs = views.map((view) => {
    const tab = element("button", view[0], view === shown ? { class: "chosen" } : {});
    tab.onclick = () => {
      showsDeviceCode = view[2];
      showCode();
    };
    return tab;
  });
  byId("tabs").replaceChildren(...tabs);
  byId("code").textContent = report.listings[shown[1]];
}

function choose(group) {
  chosen = group;
  const cost = [flops(group.flops), bytes(group.bytes)];
  if (isTimed)
    cost.push(time(group.microseconds), `${percent(group.share_of_limit)} of the ${group.bound} limit`);
  byId("kernel-name").textContent = `#${group.index} ${group.name}`;
  byId("kernel-facts").textContent = `${group.schedule}; ${cost.join(", ")}`;
  const nodes = group.nodes.map((n) => row([n.op, n.type ? `${n.type} ${n.shape}` : "", n.name]));
  byId("nodes").replaceChildren(element("table", nodes));
  showCode();
  markChosen();
}

function showInGraph(group) {
  const box = byId(`k${group.drawn_as}`)?.getBoundingClientRect();
  const pane = byId("graph").getBoundingClientRect();
  if (!box) return;
  const offset = (start, size) => box[start] + box[size] / 2 - pane[start] - pane[size] / 2;
  byId("graph").scrollBy(offset("left", "width"), offset("top", "height"));
}

function choosesOnClick(target, group, isOutsideGraph) {
  target.dataset.kernel = group.index;
  target.setAttribute("tabindex", 0);
  target.onclick = () => {
    choose(group);
    if (!isOutsideGraph) return;
    showInGraph(group);
    byId("kernel-panel").scrollIntoView({ block: "nearest" });
  };
  target.onkeydown = (event) => event.key === "Enter" && target.onclick();
  return target;
}

// ---- The graph ----

function showGraph() {
  if (!report.graph) {
    byId("graph").textContent = `There is no graph: ${report.graph_error}.`;
    return;
  }
  const svg = new DOMParser().parseFromString(report.graph, "image/svg+xml").documentElement;
  for (const title of svg.querySelectorAll("title")) title.remove();
  byId("graph").append(svg);
  // It may shrink to fit, but only while its text can be read.
  const width = svg.width.baseVal.value;
  svg.style.width = `clamp(${0.72 * width}px, 100%, ${width}px)`;
  for (const group of folded) {
    const box = choosesOnClick(byId(`k${group.index}`), group, false);
    const cost = isTimed ? time(group.microseconds) : bytes(group.bytes);
    const count = group.count > 1 ? `${group.count} × ` : "";
    box.querySelector("path").setAttribute("fill", colour(group));
    box.querySelector("text:last-of-type").textContent = `${count}${cost}, ${percent(group.share)}`;
  }
  const measure = isTimed ? "share of the time" : "share of the bytes moved";
  byId("legend").append(`${measure}: 0`, element("i"), percent(largestShare));
}

// ---- The roofline ----

// From a value to a position between two pixels, over whole powers of ten.
function logAxis(values, from, to) {
  const logs = values.map(Math.log10);
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b)) - 0.1);
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b)) + 0.1);
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  place.ticks = Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`));
  return place;
}

function showRoofline() {
  const [LEFT, RIGHT, TOP, BOTTOM] = [64, 1080, 12, 262];
  const [bandwidth, peak] = [report.copy_gb_per_s, 1000 * report.product_tflop_per_s];
  const points = folded.filter((group) => group.bytes > 0 && group.tflop_per_s > 0);
  if (points.length === 0 || !(bandwidth > 0 && peak > 0)) return;
  const intensity = (group) => group.flops / group.bytes;
  const rate = (group) => 1000 * group.tflop_per_s;
  const x = logAxis([peak / bandwidth, ...points.map(intensity)], LEFT, RIGHT);
  const y = logAxis([peak, bandwidth * x.ticks[0], ...points.map(rate)], BOTTOM, TOP);
  const label = (text, left, top, anchor, more = {}) =>
    shape("text", { x: left, y: top, "text-anchor": anchor, ...more }, text);
  const parts = [];
  for (const tick of x.ticks) {
    parts.push(shape("line", { x1: x(tick), x2: x(tick), y1: TOP, y2: BOTTOM }));
    parts.push(label(tick, x(tick), BOTTOM + 15, "middle"));
  }
  for (const tick of y.ticks) {
    parts.push(shape("line", { x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }));
    parts.push(label(tick, LEFT - 6, y(tick) + 4, "end"));
  }
  const corners = [x.ticks[0], peak / bandwidth, x.ticks.at(-1)];
  const roof = corners.map((at) => `${x(at)},${y(Math.min(peak, at * bandwidth))}`);
  const limits = `${Number(bandwidth.toPrecision(3))} GB/s, ${flops(1e9 * peak)}/s`;
  parts.push(
    shape("polyline", { points: roof.join(" ") }),
    label(`${limits} in ${report.product_type}`, RIGHT - 6, y(peak) - 6, "end"),
    label("FLOP for each byte", (LEFT + RIGHT) / 2, BOTTOM + 33, "middle"),
    label("GFLOP/s", -(TOP + BOTTOM) / 2, 12, "middle", { transform: "rotate(-90)" }),
  );
  for (const group of points.sort((a, b) => b.share - a.share)) {
    const r = 3 + 9 * Math.sqrt(ratio(group.share, largestShare));
    const place = { cx: x(intensity(group)), cy: y(rate(group)), r, fill: colour(group) };
    const tip = shape("title", {}, `${group.name}: ${percent(group.share)} of the time`);
    parts.push(choosesOnClick(shape("circle", place, tip), group, true));
  }
  for (const part of parts) byId("roofline").append(part);
  byId("roofline-panel").hidden = false;
}

// ---- The table ----

// A column with a format holds numbers.
const COLUMNS = [
  ["index", "#", String],
  ["name", "kernel"],
  ["result", "result"],
  ["count", "repeats", String],
  isTimed && ["microseconds", "time", time],
  ["share", "share", percent],
  ["bytes", "bytes", bytes],
  ["flops", "arithmetic", flops],
  isTimed && ["gb_per_s", "GB/s", (rate) => rate.toFixed(1)],
  isTimed && ["tflop_per_s", "TFLOP/s", (rate) => rate.toFixed(3)],
  isTimed && ["share_of_limit", "of the limit", percent],
  isTimed && ["bound", "bound by"],
  ["operators", "operators"],
].filter(Boolean);

let order = isTimed ? { key: "share", sign: -1 } : { key: "index", sign: 1 };

function heading([key, title, format]) {
  const cell = element("th", title, { class: format ? "number" : "", tabindex: 0 });
  if (key === order.key) cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
  cell.onclick = () => {
    const first = format && key !== "index" ? -1 : 1;
    order = { key, sign: key === order.key ? -order.sign : first };
    showTable();
  };
  cell.onkeydown = (event) => event.key === "Enter" && cell.onclick();
  return cell;
}

function showTable() {
  const { key, sign } = order;
  const groups = [...(byId("folds").checked ? folded : unfolded)];
  groups.sort((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])));
  const rows = groups.map((group) => {
    const cells = COLUMNS.map(([key, , format]) =>
      element("td", format ? format(group[key]) : group[key], format ? { class: "number" } : {}),
    );
    return choosesOnClick(element("tr", cells), group, true);
  });
  const head = element("thead", element("tr", COLUMNS.map(heading)));
  byId("kernels").replaceChildren(element("table", [head, element("tbody", rows)]));
  if (chosen) markChosen();
}

showSummary();
showGraph();
if (isTimed) showRoofline();
showTable();
byId("folds").onchange = showTable;
if (folded.length > 0) {
  choose(folded.find((group) => group.share === largestShare));
  showInGraph(chosen);
}
