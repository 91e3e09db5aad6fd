// Draws the charts, again whenever a filter changes, and saves them. visible_marks.py says when a mark is drawn.
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const partOf = (mark) => mark.part ?? mark.panel;

function matching(marks) {
  const taken = new Set();
  return marks.filter((mark) => matches(mark.facets) && !(mark.slot && taken.size === taken.add(mark.slot).size));
}

// A listed domain would keep the bars' places and the legend's entries of marks that are gone.
function fitScales(panel, own, all) {
  for (const layer of panel.layer) {
    for (const [channel, { field, type, scale }] of Object.entries(layer.encoding ?? {})) {
      if (type === "quantitative" || !scale?.domain || !(field in own[0])) continue;
      const present = new Set((channel.startsWith("y") ? own : all).map((mark) => mark[field]));
      if (scale.range?.length >= scale.domain.length) {
        scale.range = scale.range.filter((_, at) => present.has(scale.domain[at]));
      }
      scale.domain = [...new Set(scale.domain)].filter((value) => present.has(value));
    }
  }
  return panel;
}

// The chart of the marks that match, or null if none does, and how many parts it leaves out.
function narrow({ spec, maxShown }, wantsAll) {
  const matched = spec.concat.map((panel) => matching(spec.datasets[panel.data.name]));
  const byPriority = matched.flat().sort((one, other) => (one.priority ?? 0) - (other.priority ?? 0));
  const parts = [...new Set(byPriority.map(partOf))];
  const kept = new Set(wantsAll ? parts : parts.slice(0, maxShown));
  const shown = matched.map((marks) => marks.filter((mark) => kept.has(partOf(mark))));
  const all = shown.flat();
  const concat = [];
  const datasets = {};
  spec.concat.forEach((panel, at) => {
    if (!shown[at].length) return;
    concat.push(fitScales(structuredClone(panel), shown[at], all));
    datasets[panel.data.name] = shown[at];
  });
  return { spec: concat.length ? { ...spec, concat, datasets } : null, more: parts.length - kept.size };
}

async function save(section, spec, kind) {
  // An image leaves the page, so it takes the title and the caption that tells predicted from measured.
  const title = {
    text: section.querySelector("h2").firstChild.textContent.trim(),
    subtitle: section.querySelector(".note").textContent.match(/\S.{0,169}(?=\s|$)/g),
    subtitleFontSize: 12,
  };
  const { view } = await vegaEmbed(document.createElement("div"), { ...spec, title, padding: 16 });
  const link = document.createElement("a");
  link.href = await view.toImageURL(kind, kind === "png" ? 2 : 1);
  link.download = `${section.id}.${kind}`;
  link.click();
  view.finalize();
}

// A browser writes PDF only by printing, so this prints one chart on a sheet of its size.
function printAlone(section) {
  const sheet = document.head.appendChild(document.createElement("style"));
  sheet.textContent = `@page { size: ${section.offsetWidth + 32}px ${section.offsetHeight + 32}px; margin: 16px; }`;
  section.classList.add("printed");
  const restore = () => {
    sheet.remove();
    section.classList.remove("printed");
  };
  addEventListener("afterprint", restore, { once: true });
  print();
}

function setUp(section) {
  const [note, view, more] = [".note", ".view", ".more"].map((name) => section.querySelector(name));
  const [plain, packed] = [...section.querySelectorAll("script")].map((script) => script.textContent);
  const first = { spec: JSON.parse(plain), caption: note.textContent };
  const unpacked = unpack(packed);
  let current, drawn;

  async function draw(wantsAll) {
    const full = await unpacked;
    const narrowed = narrow(full, wantsAll);
    const only = isFiltered() ? ` Only ${chosen.flat().join(", ")}.` : "";
    const next = only || wantsAll ? { ...narrowed, caption: full.caption + only } : first;
    more.hidden = !narrowed.more;
    more.textContent = `Show ${narrowed.more} more`;
    if (next === current) return;
    current = next;
    section.hidden = !current.spec;
    note.textContent = current.caption;
    drawn?.finalize();
    view.replaceChildren();
    if (current.spec) {
      drawn = await vegaEmbed(view, structuredClone(current.spec), { actions: false, renderer: "svg" });
    }
  }

  // One drawing at a time, and of those that wait only the last.
  let queue = Promise.resolve();
  let asked = 0;
  function redraw(wantsAll) {
    const ticket = ++asked;
    section.ariaBusy = "true";
    queue = queue
      .then(() => ticket === asked && draw(wantsAll))
      .catch(reportError)
      .then(() => (section.ariaBusy = String(ticket !== asked)));
  }

  redraw(false);
  filters.addEventListener("filtered", () => redraw(false));
  more.addEventListener("click", () => redraw(true));
  for (const button of section.querySelectorAll(".save button")) {
    button.addEventListener("click", () =>
      button.value === "pdf" ? printAlone(section) : save(section, structuredClone(current.spec), button.value),
    );
  }
}

document.querySelectorAll(".chart").forEach(setUp);
