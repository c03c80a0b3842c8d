// The list of examples, and its filters. A set's examples are parsed only once it is chosen.

const byId = (id) => document.getElementById(id);
const parsed = (id) => JSON.parse(byId(id).textContent);
const FILTERS = {
  all: () => true,
  right: (item) => item.correct === true,
  wrong: (item) => item.correct === false,
  backtracked: (item) => item.backtracked,
};
const IMAGES = parsed("images");
const state = { set: null, filter: "all", name: null };

function show(item, button) {
  state.name = item.facts.item;
  byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  const images = item.images.map((image) => ({ ...image, url: IMAGES[image.url] }));
  byId("example").replaceChildren(...example(item, images));
}

function list() {
  const wanted = byId("find").value.toLowerCase();
  const mentions = (item) => [item.question, ...Object.values(item.facts)].join(" ").toLowerCase().includes(wanted);
  const items = state.set.items.filter((item) => FILTERS[state.filter](item) && mentions(item));
  const buttons = items.map((item) => {
    const [mark, kind] = { true: ["✓", "right"], false: ["✗", "wrong"], null: ["?", "soft"] }[item.correct];
    const button = element("button", {}, element("b", { class: kind }, mark), element("b", {}, item.backtracked ? "↩" : ""), item.question.slice(0, 80));
    button.onclick = () => show(item, button);
    return button;
  });
  byId("list").replaceChildren(...buttons);
  for (const button of document.querySelectorAll("[data-filter]")) {
    button.setAttribute("aria-pressed", button.dataset.filter === state.filter);
    button.textContent = `${button.dataset.filter} ${state.set.counts[button.dataset.filter].toLocaleString("en")}`;
  }
  const { items: held, counts } = state.set;
  byId("sample").textContent = held.length < counts.all ? `Listing ${items.length} from a sample of ${held.length}.` : "";
  // The same item stays in view from one row to the next, so that rows can be compared.
  const at = Math.max(items.findIndex((item) => item.facts.item === state.name), 0);
  if (!items.length) return byId("example").replaceChildren(element("p", { class: "soft" }, "No example matches."));
  show(items[at], buttons[at]);
  byId("list").scrollTop = buttons[at].offsetTop - buttons[0].offsetTop - 100;
}

function choose() {
  state.set = parsed(`set-${byId("set").value}`);
  list();
}

for (const button of document.querySelectorAll("[data-filter]")) {
  button.onclick = () => ((state.filter = button.dataset.filter), list());
}
byId("list").onkeydown = (event) => {
  const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
  if (next) event.preventDefault(), next.focus(), next.click();
};
byId("find").oninput = list;
byId("set").onchange = choose;
choose();
