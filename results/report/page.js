// Filters, draws and saves the blocks of contents.yaml. All that the reader has chosen is in the address.
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const grouped = (items, key) => [...Map.groupBy(items, key).values()];
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const bytes = Uint8Array.from(atob(one("#data").textContent), (letter) => letter.charCodeAt(0));
const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const { blocks, rows, where, drawings } = await new Response(unzipped).json();
const form = one("#filters");
const MENUS = ["gpu", "workload", "instruction", "input_type"];
const FILTERS = ["run", ...MENUS, "find"];
const ALIASES = { e4m3: "fp8", e5m2: "fp8", e2m1: "fp4", f16: "fp16", f64: "fp64", s8: "int8" };
let state; // the filters, the block or question `at` which the reader is, and how each block is shown

// A mark of many rows, such as a total, has the filters' columns itself.
const rowOf = (mark) => rows[mark.row_id] ?? Object.fromEntries([...MENUS, "run_id"].map((name) => [name, mark[name]]));
const searchable = (...texts) =>
  texts.join(" ").toLowerCase().replaceAll("×", "x").replace(/m(\d+)n(\d+)k(\d+)/g, "$1x$2x$3");
const digits = (value) => (value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const shown = (value) => (typeof value === "number" ? value.toLocaleString("en", digits(value)) : `${value ?? ""}`);

// The panels of a block, each with the first mark of every place that passes the filters.
function panelsOf(block) {
  const scope = Number(form.run.selectedOptions[0]?.dataset.scope ?? 0);
  const menus = MENUS.filter((name) => state.has(name));
  const words = searchable(state.get("find")).match(/\S+/g) ?? [];
  const passes = (mark, row) =>
    menus.every((name) => state.has(name, row[name] ?? "")) &&
    words.every((word) => searchable(mark.panel, mark.label, mark.reason, row.point, row.point_id, ALIASES[row.input_type]).includes(word));
  // A card is the best of all its shapes, which is not the best of those that the words find.
  const marks = block.marks.filter((mark) => mark.scope === scope && !(mark.turn && words.length) && passes(mark, rowOf(mark)));
  marks.sort((a, b) => (a.turn ? a.predicted - b.predicted || a.turn - b.turn : 0)); // each type before any type's second
  const places = grouped(marks, (mark) => [mark.panel, mark.label, mark.series, mark.x].join("\t"));
  const panels = grouped(places.map(([first]) => first), (mark) => mark.panel);
  return block.marks_a_panel ? paged(panels, block.marks_a_panel) : panels;
}

// Cuts long panels into several. Every panel's first part comes before any panel's second.
function paged(panels, size) {
  const parts = panels.flatMap((marks) =>
    grouped(marks, (_, at) => Math.floor(at / size)).map((part, page) => {
      const range = marks.length > size ? `, shapes ${page * size + 1} to ${page * size + part.length} of ${marks.length}` : "";
      return part.map((mark) => ({ ...mark, page, range }));
    }));
  return parts.sort(([a], [b]) => a.page - b.page);
}
const titlesOf = ([first]) => `${first.panel}${first.range ?? ""}`.split("\n");

// A mark's fields under its block's headings. Its details add what is known of its row.
const cellsOf = (block, mark) => Object.fromEntries(Object.entries(block.columns).map(([name, head]) => [head, mark[name]]));
const headingsOf = (lines) => [...new Set(lines.flatMap(Object.keys))].filter((name) => lines.some((line) => line[name] != null));
function detailsOf(block, mark) {
  const basis = mark.predicted ? "predicted" : "measured";
  const about = block.spec ? { panel: mark.panel.replace("\n", ": "), basis } : mark.verb && { basis };
  return { ...about, ...cellsOf(block, mark), ...rowOf(mark), ...cellsOf(block, mark) };
}

function table(block, marks) {
  const lines = marks.map((mark) => ({ ...cellsOf(block, mark), basis: mark.verb && (mark.predicted ? "predicted" : "measured") }));
  const headings = headingsOf(lines);
  const row = (cell) => element("tr", {}, ...headings.map(cell));
  const body = lines.map((line) => row((name) => element("td", { title: name }, shown(line[name]))));
  return element("table", {}, row((name) => element("th", {}, name)), ...body);
}

function card(mark) {
  const words = [element("code", {}, mark.subject), ` ${mark.verb} `, element("strong", {}, mark.rate), mark.rest.replace(/^[:,.]/, "")];
  const meter = mark.share_of_peak ? [element("progress", { value: mark.share_of_peak, title: "share of the peak" })] : [];
  const className = mark.predicted ? "card predicted" : "card";
  return element("article", { className }, element("h3", {}, mark.panel.split("\n")[0]), element("p", {}, ...words), ...meter);
}

function panelSpec(block, marks, width) {
  const spec = structuredClone(block.spec);
  spec.layer = spec.layer.filter(({ description }) => marks.some((mark) => mark[description] != null));
  if (spec.height.step) spec.height = spec.height.step * grouped(marks, (mark) => mark.label).length;
  const { color } = spec.encoding;
  if (color) color.legend.values = color.scale.domain.filter((series) => marks.some((mark) => mark.series === series));
  const filled = (mark) => Object.entries(detailsOf(block, mark)).filter(([, value]) => value != null);
  const tipOf = (mark) => Object.fromEntries(filled(mark).map(([name, value]) => [name, shown(value).slice(0, 300)]));
  return { ...spec, width, data: { values: marks.map((mark) => ({ ...mark, tip: tipOf(mark) })) } };
}

async function figure(block, marks, width, isTable, views) {
  const [heading, subtitle = ""] = titlesOf(marks);
  const holder = element("div", {}, isTable ? table(block, marks) : "");
  if (!isTable) {
    const fit = { autosize: { type: "fit-x", contains: "padding" }, params: [{ name: "span", value: width - 10 }] };
    const options = { actions: false, renderer: "svg", config: drawings.image.config };
    views.push(await vegaEmbed(holder, { ...panelSpec(block, marks, width), ...fit }, options));
  }
  const className = marks.every((mark) => mark.predicted) ? "predicted" : "";
  return element("figure", { className }, element("h3", {}, heading), element("p", {}, subtitle), holder);
}

// Draws a block out of sight, and returns the function that puts it on the page.
async function prepare(node, block, isOpen) {
  const { panels, drawing, spec } = block;
  const isTable = drawing === "table" || state.get(node.id) === "table" || Boolean(spec && !window.vegaEmbed);
  const isOneTable = isTable && !spec;
  const room = one("main").clientWidth;
  const fitting = Math.max(1, Math.floor(room / 330));
  const columns = isOneTable ? 1 : Math.min(fitting, Math.max(panels.length, 2));
  const first = spec ? fitting * (block.rows ?? 1) : Math.max(3, fitting * (isTable ? 3 : 2));
  const drawn = isOpen ? panels.slice(0, first * 4 ** Number(state.get(`${node.id}.more`))) : [];
  const [width, views] = [Math.floor((room + 20) / columns) - 20, []];
  const draw = (marks) => (spec ? figure(block, marks, width, isTable, views) : card(marks[0]));
  const content = isOneTable ? [table(block, drawn.flat())] : await Promise.all(drawn.map(draw));
  const size = node.id === "missing" && panels.flat().reduce((sum, mark) => sum + mark.size, 0);
  const hasMore = drawn.length < panels.length;
  const notes = [size && `${shown(size)} rows in all.`, hasMore && `${drawn.length} of ${shown(panels.length)} ${spec ? "panels " : ""}shown.`];
  const offered = { more: hasMore, table: drawing !== "table", csv: true };
  return () => {
    block.views?.forEach((view) => view.finalize());
    Object.assign(block, { views, drawn });
    node.open = isOpen;
    node.style.setProperty("--columns", columns);
    one(".view", node).replaceChildren(...content);
    one("output", node).value = panels.length ? notes.filter(Boolean).join(" ") : "Nothing here matches the filters.";
    for (const button of all("button", node)) button.hidden = !panels.length || !(offered[button.value] ?? (spec && !isTable));
    one("[value=table]", node).ariaPressed = isTable;
  };
}

// Redraws everything. The reader's block stays where it is on the screen, or with `jump` comes to the top.
let latest;
async function render(jump) {
  const ticket = (latest = {});
  document.body.ariaBusy = true;
  for (const box of all("[type=checkbox]")) box.checked = state.has(box.name, box.value);
  for (const name of ["run", "find"]) form[name].value = state.get(name) ?? "";
  for (const name of MENUS) one(`[data-menu=${name}]`).textContent = state.getAll(name).join(", ");
  if (document.activeElement === form.find) await new Promise((done) => setTimeout(done, 250)); // for the next key
  if (ticket !== latest) return;
  for (const block of Object.values(blocks)) block.panels = panelsOf(block);
  const anchor = document.getElementById(state.get("at"));
  const present = all(".block").filter((node) => blocks[node.id].panels.length || node === anchor);
  // A question's answers and its first chart are open until the reader says otherwise.
  const leads = grouped(present.filter((node) => blocks[node.id].spec), (node) => node.parentNode).map(([node]) => node);
  const isOpen = (node) => (state.has(node.id) ? state.get(node.id) !== "closed" : !blocks[node.id].spec || leads.includes(node));
  const updates = await Promise.all(present.map((node) => prepare(node, blocks[node.id], isOpen(node))));
  if (ticket !== latest) return;
  const top = jump ? form.offsetHeight : anchor?.getBoundingClientRect().top;
  for (const node of all(".block")) node.hidden = !present.includes(node);
  for (const section of all("section")) section.hidden = !one(".block:not([hidden])", section) && section !== anchor;
  for (const link of all("nav a")) link.hidden = document.getElementById(link.dataset.at).hidden;
  one("#narrowed").hidden = !FILTERS.some((name) => state.has(name));
  one("#nothing").hidden = present.some((node) => blocks[node.id].panels.length);
  updates.forEach((update) => update());
  const target = anchor ? scrollY + anchor.getBoundingClientRect().top - top : scrollY;
  document.body.style.minHeight = `${target + innerHeight}px`; // or a shorter page could not scroll so far
  scrollTo(0, target);
  document.body.ariaBusy = false;
}

function change(values, jump = false) {
  for (const [name, value] of Object.entries(values)) {
    state.delete(name);
    for (const each of [value].flat().filter(Boolean)) state.append(name, each);
  }
  history.replaceState(null, "", `#${state}`);
  render(jump);
}

function filter(values) {
  const bar = form.getBoundingClientRect();
  const node = bar.top < 1 && all(".block[open]").find((node) => node.getBoundingClientRect().bottom > bar.bottom + 150);
  const place = node ? { [node.id]: state.get(node.id) ?? "open", at: node.id } : { at: "" };
  change({ ...Object.fromEntries(FILTERS.map((name) => [name, values.getAll(name)])), ...place });
}

function saveCsv(name, block) {
  const lines = block.panels.flat().map((mark) => detailsOf(block, mark));
  const headings = headingsOf(lines);
  // A spreadsheet would run text that starts as a formula does.
  const quoted = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const csv = (cells) => `${cells.map((cell) => (typeof cell === "number" ? cell : quoted(`${cell ?? ""}`)))}\r\n`;
  const file = new Blob(["\ufeff", csv(headings), ...lines.map((line) => csv(headings.map((heading) => line[heading])))]);
  element("a", { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
}

// An image leaves the page, so it says which rows it shows. It is laid out as by Report.image.
async function saveImage(name, { drawn, panels, ...block }, kind) {
  const wrapped = (text, width) => text.match(new RegExp(`\\S.{0,${Math.floor(width) - 1}}(?=\\s|$)|\\S+`, "g")) ?? "";
  const width = drawings.image_widths[Math.min(drawn.length, 3)];
  const concat = drawn.map((marks) => {
    const [text, subtitle = ""] = titlesOf(marks);
    return { ...panelSpec(block, marks, width), title: { text, subtitle: wrapped(subtitle, width / 6), ...drawings.panel_title } };
  });
  const chosen = FILTERS.flatMap((each) => state.getAll(each)).join(", ");
  const part = drawn.length < panels.length && `The first ${drawn.length} of ${panels.length} panels.`;
  const caption = [block.caption, where && `Only rows where ${where}.`, chosen && `Only ${chosen}.`, part];
  const title = { text: block.title, subtitle: wrapped(caption.filter(Boolean).join(" "), 120) };
  const { view } = await vegaEmbed(element("div"), { ...drawings.image, title, concat, params: [{ name: "span", value: width }] }, { mode: "vega-lite" });
  const href = await (kind === "png" ? view.toImageURL("png", 2) : view.toImageURL("svg"));
  view.finalize();
  if (kind !== "pdf") return element("a", { href, download: `${name}.${kind}` }).click();
  // A browser writes PDF only by printing, so this prints the image alone.
  const image = document.body.appendChild(element("img", { className: "printed", src: href }));
  await image.decode();
  addEventListener("afterprint", () => image.remove(), { once: true });
  print();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  for (const menu of all("details", form)) menu.open &&= menu.contains(target);
  if (!target.matches("nav a, .block summary, .block button")) return;
  event.preventDefault();
  const at = target.dataset.at ?? target.closest(".block").id;
  if (target.matches("a")) change({ at, [at]: at in blocks && "open" }, true);
  else if (target.matches("summary")) change({ at, [at]: target.parentNode.open ? "closed" : "open" });
  else if (target.value === "table") change({ at, [at]: state.get(at) === "table" ? "open" : "table" });
  else if (target.value === "more") change({ at, [`${at}.more`]: Number(state.get(`${at}.more`)) + 1 });
  else (target.value === "csv" ? saveCsv : saveImage)(at, blocks[at], target.value);
});
form.addEventListener("input", () => filter(new FormData(form)));
addEventListener("keydown", ({ key }) => key === "Escape" && all("details", form).forEach((menu) => (menu.open = false)));
form.addEventListener("submit", (event) => event.preventDefault());
one("#clear").addEventListener("click", () => filter(new FormData()));

function load() {
  state = new URLSearchParams(location.hash.slice(1));
  render(true);
}
let pageWidth = innerWidth; // a phone's height changes as it scrolls
addEventListener("resize", () => pageWidth !== (pageWidth = innerWidth) && render(false));
addEventListener("hashchange", load);
history.scrollRestoration = "manual";
load();
