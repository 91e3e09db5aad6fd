// The filters, and what they do to the findings and the tables. page.js redraws the charts.
const filters = document.querySelector("#filters");
const menus = [...filters.querySelectorAll("details")];
const kinds = JSON.parse(filters.dataset.kinds);
let chosen = menus.map(() => []);

const isFiltered = () => chosen.some((values) => values.length);
const matches = (facets, wanted = chosen) =>
  wanted.every((values, at) => !values.length || facets[at]?.some((value) => values.includes(value)));

function showChoices() {
  menus.forEach((menu, at) => {
    menu.querySelector("b").textContent = chosen[at].join(", ") || "all";
    for (const box of menu.querySelectorAll("input")) {
      const wanted = chosen.with(at, [box.value]);
      box.parentNode.classList.toggle("empty", !kinds.some((kind) => matches(kind, wanted)));
    }
  });
  filters.querySelector("button").hidden = !isFiltered();
  document.querySelector("#nothing").hidden = kinds.some((kind) => matches(kind));
}

const findings = new Map(
  [...document.querySelectorAll("#findings article")].map((gpu) => [gpu, [...gpu.querySelectorAll("li")]]),
);

function showFindings() {
  const leading = Number(document.querySelector("#findings").dataset.leading);
  for (const [gpu, all] of findings) {
    const items = all.filter((item) => matches(JSON.parse(item.dataset.facets)));
    const [first, rest] = gpu.querySelectorAll("ul");
    gpu.hidden = isFiltered() && !items.length;
    first.replaceChildren(...items.slice(0, leading));
    if (rest) {
      rest.replaceChildren(...items.slice(leading));
      rest.parentNode.hidden = !rest.children.length;
      gpu.querySelector("summary").textContent = `${rest.children.length} more`;
    }
  }
}

function applyFilters() {
  chosen = menus.map((menu) => [...menu.querySelectorAll(":checked")].map((box) => box.value));
  showChoices();
  showFindings();
  for (const row of document.querySelectorAll("tr[data-facets]")) {
    row.hidden = !matches(JSON.parse(row.dataset.facets));
  }
  const isShown = (selector) => document.querySelector(`${selector}:not([hidden])`) !== null;
  document.querySelector("#no-rates").hidden = isShown("#nothing") || isShown("#findings article");
  document.querySelector("#no-failures").hidden = isShown("#failures tr[data-facets]");
  document.querySelector("#failures table")?.toggleAttribute("hidden", isShown("#no-failures"));
  filters.dispatchEvent(new Event("filtered"));
}

filters.addEventListener("change", applyFilters);
filters.addEventListener("reset", () => setTimeout(applyFilters)); // the boxes are cleared after the event
document.addEventListener("click", ({ target }) => {
  for (const menu of menus) menu.open &&= menu.contains(target);
});
