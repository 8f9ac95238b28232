"use strict";
const layers = JSON.parse(document.getElementById("layers").textContent);
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const boxes = all(".layer");
const textOf = layers.map(({ title, tables }) => {
  const names = tables[0][1].filter(([name]) => ["Path", "Key", "Cannot run"].includes(name));
  return [title, ...names.map(([, text]) => text)].join("\n").toLowerCase();
});
let zoom = 1, matches = [], current = 0;

// Folding moves nothing sideways, so each container has only to stack its rows again. Returns the layer's height.
function restack(layer) {
  const open = layer.querySelector(":scope > .open");
  if (!open || layer.classList.contains("folded")) return layer.firstChild.firstChild.height.baseVal.value;
  const [frame, title, ...bands] = open.children;
  let y = title.firstChild.height.baseVal.value;
  for (const band of bands) {
    const inside = all(":scope > g > .layer", band);
    const height = inside.length ? Math.max(...inside.map(restack)) : Number(band.dataset.height);
    band.setAttribute("transform", `translate(0 ${y})`);
    for (const line of all(":scope > line", band)) line.setAttribute("y2", height);
    y += height;
  }
  frame.setAttribute("height", y);
  return y;
}

function redraw() {
  for (const svg of all("svg")) {
    const view = svg.viewBox.baseVal;
    view.height = restack(svg.firstChild) + 4;
    svg.setAttribute("width", view.width * zoom);
    svg.setAttribute("height", view.height * zoom);
  }
}

function append(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function select(layer) {
  for (const other of all(".selected")) other.classList.remove("selected");
  layer.classList.add("selected");
  const { title, tables } = layers[layer.dataset.layer], panel = byId("details");
  panel.replaceChildren();
  append(panel, "h2", title);
  for (const [heading, rows] of tables.filter(([, rows]) => rows.length)) {
    if (heading) append(panel, "h3", heading);
    const table = append(panel, "table");
    for (const [name, text] of rows) {
      const row = append(table, "tr");
      append(row, "th", name);
      append(row, "td", text);
    }
  }
}

function activate(layer) {
  select(layer);
  if (layer.classList.contains("container")) {
    layer.classList.toggle("folded");
    redraw();
  }
}

function showMatch() {
  const layer = matches[current];
  byId("matches").value = layer ? `${current + 1} of ${matches.length}` : byId("search").value && "none";
  if (!layer) return;
  for (let outer = layer.parentNode; outer; outer = outer.parentElement) outer.classList.remove("folded");
  redraw();
  select(layer);
  const label = layer.querySelector(":scope:not(.folded) > .open > .title") ?? layer;
  label.scrollIntoView({ block: "center", inline: "center" });
}

function foldAll(folded) {
  for (const layer of all(".container .container")) layer.classList.toggle("folded", folded);
  for (const layer of all("svg > .container")) layer.classList.remove("folded");
  redraw();
}

function scale(factor) {
  zoom *= factor;
  redraw();
}

const main = document.querySelector("main");
main.onclick = ({ target }) => target.closest(".box, .title") && activate(target.closest(".layer"));
main.onkeydown = ({ key, target }) => key === "Enter" && target.matches(".layer") && activate(target);
byId("search").oninput = ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  matches = boxes.filter((box) => box.classList.toggle("match", !!wanted && textOf[box.dataset.layer].includes(wanted)));
  current = 0;
  showMatch();
};
byId("search").onkeydown = ({ key, shiftKey }) => {
  if (key !== "Enter" || !matches.length) return;
  current = (current + (shiftKey ? matches.length - 1 : 1)) % matches.length;
  showMatch();
};
byId("fold").onclick = () => foldAll(true);
byId("unfold").onclick = () => foldAll(false);
byId("smaller").onclick = () => scale(0.8);
byId("larger").onclick = () => scale(1.25);

// Start with the widest graph in view, unless that would make it illegible.
const widest = Math.max(...all("svg").map((svg) => svg.viewBox.baseVal.width), 1);
scale(Math.min(Math.max((main.clientWidth - 32) / widest, 0.7), 1));
main.scrollLeft = (main.scrollWidth - main.clientWidth) / 2;
