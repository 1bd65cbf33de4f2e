// The review page. An action changes `state`, and `update` then stores it and draws the page from it.
// Texts reach the page only as `textContent` or `value`, so they are never read as markup.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const PAGE = 50; // the most new rows, and the most real ones, that are drawn at once
const STORAGE_KEY = `tunefork-review-${data.checksum}`;

const written = data.rows.map(([text, label, source, confidence], id) => {
  return { id, text, label, source, confidence, verdict: "" }; // until it is "kept" or "dropped"
});
const doubtfulFirst = [...written].sort((a, b) => a.confidence - b.confidence).map((row) => row.id);
const withFirst = (first, text) => (first ? `${first}  ⇒  ${text}` : text); // where rows are pairs
const real = data.real.map(([number, text, label, first]) => ({ number, text: withFirst(first, text), label }));
const views = [null, ...data.labels]; // null stands for all labels
const viewItems = new Map(views.map((view) => [view, viewItem(view)]));

let state = {
  changes: [], // each has a row's id, a verdict, and perhaps a text or a label; to undo is to take off the last
  view: data.labels.find((label) => written.some((row) => row.label === label)) ?? null,
  query: "",
  place: 0, // of the selected row in `shown`
  draft: null, // the text of an edit in progress
};
let rows; // `written`, with the changes made
let shown; // those of `rows` in the view or the search, the doubtful first

const selected = () => shown[state.place];
const isDropped = (row) => row.verdict === "dropped";
const isEdited = (row) => row.text !== written[row.id].text;
const isRelabelled = (row) => row.label !== written[row.id].label;
const confidenceOf = (row) => (isEdited(row) || isRelabelled(row) ? "" : row.confidence);
const currentView = () => (state.query ? null : state.view);
const contains = (text, part) => text.toLowerCase().includes(part.toLowerCase());
const clamp = (place, length) => Math.max(0, Math.min(place, length - 1));
const count = new Intl.NumberFormat("en").format;

// State

function update(fields = {}) {
  Object.assign(state, fields);
  derive();
  store();
  draw();
}

function derive() {
  rows = written.map((row) => ({ ...row }));
  for (const change of state.changes) Object.assign(rows[change.id], change);
  const { query, view } = state;
  shown = doubtfulFirst.map((id) => rows[id]);
  shown = shown.filter((row) => (query ? contains(row.text, query) : view === null || row.label === view));
  state.place = clamp(state.place, shown.length);
}

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(state));
    $("unsaved").hidden = true;
  } catch {
    $("unsaved").hidden = false;
  }
}

function restore() {
  try {
    Object.assign(state, JSON.parse(localStorage.getItem(STORAGE_KEY)));
  } catch {
    $("unsaved").hidden = false;
  }
}

// Drawing

function draw() {
  drawLabels();
  drawRows();
  drawReal();
  for (const item of document.querySelectorAll("[aria-current=true]")) item.scrollIntoView({ block: "nearest" });

  const dropped = rows.filter(isDropped).length;
  const seen = rows.filter((row) => row.verdict).length;
  $("tally").textContent = `${count(seen)} of ${count(rows.length)} looked at, ${count(dropped)} dropped.`;
  $("undo").disabled = !state.changes.length;
  if ($("search").value !== state.query) $("search").value = state.query;

  if (state.draft === null) return $("editor").close();
  $("draft").value = state.draft;
  if (!$("editor").open) $("editor").showModal();
}

function drawLabels() {
  const counts = new Map(views.map((view) => [view, { kept: 0, all: 0 }]));
  for (const row of rows) {
    for (const tally of [counts.get(null), counts.get(row.label)]) {
      tally.all += 1;
      tally.kept += !isDropped(row);
    }
  }
  for (const [view, item] of viewItems) {
    const { kept, all } = counts.get(view);
    const note = `${count(kept)} / ${count(all)}`;
    if (item.lastChild.textContent !== note) item.lastChild.textContent = note; // each write costs a new layout
    item.setAttribute("aria-current", view === currentView());
  }
}

function viewItem(view) {
  const item = listItem("label-item", view ?? "All labels", "", false);
  item.title = view ?? "";
  item.onclick = () => showView(view);
  return item;
}

function drawRows() {
  const start = state.place - (state.place % PAGE);
  const end = Math.min(start + PAGE, shown.length);
  const items = shown.slice(start, end).map((row, offset) => {
    const notes = [
      currentView() === null && row.label,
      isEdited(row) && "edited",
      isRelabelled(row) && `was ${written[row.id].label}`,
    ];
    const item = listItem("row-item", withFirst(data.firsts[row.id], row.text), notes.filter(Boolean).join(" · "), row === selected());
    item.className = row.verdict;
    item.querySelector(".number").textContent = confidenceOf(row) ? Number(row.confidence).toFixed(2) : "–";
    if (row !== selected()) item.onclick = () => update({ place: start + offset });
    return item;
  });
  $("rows").replaceChildren(...items);
  $("range").textContent = shown.length ? `${count(start + 1)}–${count(end)} of ${count(shown.length)}` : "none found";
  $("previous").disabled = start === 0;
  $("next").disabled = end === shown.length;
}

function drawReal() {
  const label = selected()?.label ?? currentView();
  const source = real.find((row) => row.number === selected()?.source);
  const others = real.filter((row) => row.label === label && row !== source);
  const items = others.slice(0, PAGE).map((row) => listItem("real-item", row.text, "", false));
  if (source) {
    const note = `Source: row ${count(source.number)}${source.label === label ? "" : `, ${source.label}`}`;
    items.unshift(listItem("real-item", source.text, note, true));
  }
  $("real").replaceChildren(...items);
  $("real-label").textContent = label !== null && !items.length ? `${label} has none` : label;
}

function listItem(template, text, note, isCurrent) {
  const item = $(template).content.firstElementChild.cloneNode(true);
  item.querySelector(".text").textContent = text;
  item.querySelector("small").textContent = note;
  item.setAttribute("aria-current", isCurrent);
  return item;
}

// Actions

const move = (rowsDown) => update({ place: state.place + rowsDown });
const turnPage = (step) => move(step * PAGE - (state.place % PAGE));
const showView = (view) => update({ view, query: "", place: 0 });
const turnView = (step) => showView(views[clamp(views.indexOf(currentView()) + step, views.length)]);

/** Change the selected row and go on to the next, which is already in its place if the row has left the view. */
function decide(change) {
  const row = selected();
  if (!row) return;
  if (Object.keys(change).some((field) => row[field] !== change[field])) state.changes.push({ id: row.id, ...change });
  derive();
  update({ draft: null, place: state.place + (selected()?.id === row.id) });
}

/** Take back the last change and select its row, in the view of its label if it is not in this one. */
function undo() {
  const change = state.changes.pop();
  if (!change) return;
  derive();
  if (!shown.includes(rows[change.id])) showView(rows[change.id].label);
  update({ place: shown.indexOf(rows[change.id]) });
}

function saveEdit() {
  const text = $("draft").value;
  $("draft").setCustomValidity(text.trim() ? "" : "A row needs a text. To remove the row, cancel and drop it.");
  if (!$("draft").reportValidity()) return;
  const isSame = text === selected().text.replace(/\r\n?/g, "\n"); // a text area changes line ends
  decide(isSame ? { verdict: "kept" } : { verdict: "kept", text });
}

function openPicker() {
  $("picked-text").textContent = selected().text;
  $("filter").value = "";
  $("picker").showModal();
  filterLabels();
  $("choices").value = selected().label;
}

function filterLabels() {
  const part = $("filter").value;
  const labels = data.labels.filter((label) => contains(label, part));
  $("choices").replaceChildren(...labels.map((label) => new Option(label, label)));
  $("choices").selectedIndex = Math.max(0, labels.indexOf(part)); // a whole name wins over one that contains it
}

function moveChoice(step) {
  $("choices").selectedIndex = clamp($("choices").selectedIndex + step, $("choices").length);
}

function relabel() {
  if ($("choices").selectedIndex < 0) return;
  $("picker").close();
  decide({ verdict: "kept", label: $("choices").value });
}

function download() {
  const kept = rows.filter((row) => !isDropped(row));
  const texts = (row) => [...data.firsts.slice(row.id, row.id + 1), row.text];
  const table = [data.columns, ...kept.map((row) => [...texts(row), row.label, String(row.source), confidenceOf(row)])];
  const lines = table.map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }));
  link.download = data.download;
  link.click();
}

// A cell as data/formats/delimited.py writes it. The classes are what \s and \d mean in Python.
const FORMULA = /^'*[\p{White_Space}\x1c-\x1f]*[=+\-@]/u;
const NUMBER = /^[-+]?(\p{Nd}+\.?\p{Nd}*|\.\p{Nd}+)([eE][-+]?\p{Nd}+)?$/u;

function csvCell(text) {
  let cell = text.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
  if (FORMULA.test(cell) && !NUMBER.test(cell)) cell = `'${cell}`;
  return /[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

// Keys and clicks

const LIST_KEYS = {
  arrowup: () => move(-1),
  arrowdown: () => move(1),
  pageup: () => turnPage(-1),
  pagedown: () => turnPage(1),
  arrowleft: () => turnView(-1),
  arrowright: () => turnView(1),
  k: () => decide({ verdict: "kept" }),
  d: () => decide({ verdict: "dropped" }),
  e: () => selected() && update({ draft: selected().text }),
  l: () => selected() && openPicker(),
  u: undo,
  s: download,
  "/": () => $("search").select(),
  escape: () => state.query && showView(state.view),
};
const SEARCH_KEYS = {
  enter: () => $("search").blur(),
  arrowdown: () => $("search").blur(),
  escape() {
    $("search").blur();
    LIST_KEYS.escape();
  },
};
const EDITOR_KEYS = { enter: saveEdit };
const PICKER_KEYS = { enter: relabel, arrowup: () => moveChoice(-1), arrowdown: () => moveChoice(1) };

function keysInForce() {
  if ($("editor").open) return EDITOR_KEYS;
  if ($("picker").open) return PICKER_KEYS;
  return document.activeElement === $("search") ? SEARCH_KEYS : LIST_KEYS;
}

document.onkeydown = (event) => {
  const isComposing = event.isComposing || event.keyCode === 229; // Safari tells only by the code
  if (isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  // On a keyboard without Latin letters, a key goes by its position.
  const key = (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  if (key === "enter" && (event.shiftKey || event.target.matches("button"))) return;
  const action = keysInForce()[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.length > 1) action(); // a letter that is held down acts once
};

document.onclick = (event) => LIST_KEYS[event.target.dataset.key]?.();
$("search").oninput = () => update({ query: $("search").value, place: 0 });
$("draft").oninput = () => {
  state.draft = $("draft").value;
  store();
};
$("save-edit").onclick = saveEdit;
$("cancel-edit").onclick = $("editor").oncancel = () => update({ draft: null });
$("filter").oninput = filterLabels;
$("choices").onclick = (event) => {
  if (event.target.matches("option")) relabel();
};
$("cancel-label").onclick = () => $("picker").close();

// Another tab with the same rows has stored a change, which this one would otherwise write over.
window.onstorage = (event) => {
  if (event.key !== STORAGE_KEY) return;
  $("picker").close();
  restore();
  derive();
  draw();
};
window.onbeforeunload = (event) => {
  if (!$("unsaved").hidden && (state.changes.length || state.draft !== null)) event.preventDefault();
};

$("labels").append(...viewItems.values());
restore();
update();
