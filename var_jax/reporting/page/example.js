// One example: its images with their boxes, and its search tree. Models' text only ever becomes text nodes.

const SVG = "http://www.w3.org/2000/svg";

function element(tag, attributes = {}, ...children) {
  const made = ["svg", "rect", "image"].includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child !== null));
  return made;
}

// `images` are {width, height, url}, in the original's pixels as boxes are. A box's fifth number is its image.
function pictures(images) {
  const canvases = images.map(({ width, height, url }) =>
    element(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, role: "img" },
      element(url ? "image" : "rect", { width, height, ...(url ? { href: url, preserveAspectRatio: "none" } : { class: "blank" }) }),
    ),
  );
  const draw = (boxes, kind) =>
    boxes.map(([x1, y1, x2, y2, image]) => {
      const corners = { x: Math.min(x1, x2), y: Math.min(y1, y2), width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) };
      const box = element("rect", { ...corners, class: `box ${kind}` });
      canvases[image ?? 0]?.append(box);
      return box;
    });
  return { canvases, draw };
}

function verdict(vertex, children) {
  if (vertex.rejection) return `Rejected by ${vertex.rejection.validator}: ${vertex.rejection.reason}`;
  if (vertex.role === "backtrack") return `The policy goes back to depth ${Number(vertex.text)}`;
  return vertex.kept || children.length ? null : "Left unfinished";
}

function card(vertex, children, draw) {
  const parts = vertex.text.split(/(\[-?\d+,-?\d+,-?\d+,-?\d+\])/);
  const words = parts.map((part, index) => (index % 2 ? element("span", { class: "corners" }, part) : part));
  const why = verdict(vertex, children);
  const made = element(
    "div",
    { class: `vertex ${vertex.role} ${vertex.kept ? "kept" : "abandoned"}`, tabindex: 0 },
    element("div", { class: "role" }, vertex.role === "root" ? "question" : vertex.role),
    vertex.role === "backtrack" ? null : element("div", { class: "text" }, ...words),
    why && element("div", { class: "verdict" }, why),
  );
  let lit = [];
  const dim = () => lit.splice(0).forEach((box) => box.remove());
  const light = () => (dim(), (lit = draw(vertex.boxes, "lit")));
  Object.assign(made, { onmouseenter: light, onfocus: light, onmouseleave: dim, onblur: dim });
  return made;
}

function tree(vertices, draw) {
  const below = vertices.map(() => []);
  for (const vertex of vertices.slice(1)) below[vertex.parent].push(vertex);
  const branch = (vertex) =>
    element(
      "div",
      { class: "branch" },
      card(vertex, below[vertex.id], draw),
      below[vertex.id].length ? element("div", { class: "children" }, ...below[vertex.id].map(branch)) : null,
    );
  return element("div", { class: "tree" }, branch(vertices[0]));
}

function example(item, images) {
  const { canvases, draw } = pictures(images);
  draw(item.gold_boxes, "gold");
  draw(item.boxes, "predicted");
  const key = (colour, name, boxes) =>
    boxes.length && canvases.length ? element("span", {}, element("i", { style: `color: var(--${colour})` }), name) : null;
  const facts = Object.entries(item.facts).flatMap(([name, value]) => {
    const mark = name === "answer" && item.correct !== null ? { class: item.correct ? "right" : "wrong" } : {};
    return [element("dt", {}, name), element("dd", mark, value)];
  });
  const side = element(
    "div",
    { class: "pictures" },
    ...canvases,
    element("div", { class: "legend" }, key("predicted", "predicted", item.boxes), key("gold", "gold", item.gold_boxes)),
    element("dl", {}, ...facts),
  );
  return [element("h3", {}, item.question), element("div", { class: "example" }, side, tree(item.tree, draw))];
}
