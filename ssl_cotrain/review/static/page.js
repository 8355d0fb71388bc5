// The review page. The server holds all answers; this module holds only the position and the undo
// stack. File and class names reach the document as text nodes, never as markup.

const NONE_ANSWER = "(none)";
const SKIP_ANSWER = "(skip)";
const ANSWER_NAMES = new Map([[NONE_ANSWER, "No class"], [SKIP_ANSWER, "Skipped"]]);
const CLASS_KEYS = [..."1234567890"];
const POLL_INTERVAL_MS = 300;
const PRELOADED_PAGES = 2;
const MAX_ESTIMATE_INTERVAL_WIDTH = 0.5;
const QUEUES = {
  audit: {
    title: "Audit",
    layout: "grid",
    instruction: "A random sample. Correct the wrong labels, then confirm the rest.",
    emptyText: "The audit sample is drawn once a model is trained.",
  },
  suggestions: {
    title: "Suggestions",
    layout: "single",
    instruction: "The images that would teach the model the most.",
    emptyText: "There are no images to suggest.",
  },
  label_errors: {
    title: "Label errors",
    layout: "single",
    instruction: "Given labels that the model disagrees with.",
    emptyText: "No given label looks wrong.",
  },
};

const token = new URLSearchParams(location.search).get("token");
const narrowScreen = matchMedia("(max-width: 760px)");
const tallScreen = matchMedia("(min-height: 950px)");
const ui = Object.fromEntries(
  [...document.querySelectorAll("[id]")].map((element) => [
    element.id.replace(/-(.)/g, (_, letter) => letter.toUpperCase()),
    element,
  ]),
);

let state = null; // The server's last response.
const view = {
  queue: "audit",
  layout: "grid",
  anchor: null, // The index of an image on the current page; null shows that the queue is done.
  selected: null, // The index of the image that a class applies to.
  isPickerOpen: false,
  highlighted: 0, // The position among the search results.
};
let undoStack = [];
let shortcuts = []; // For each of CLASS_KEYS: {name, lastUsed}.
let pendingActions = Promise.resolve();
let pollTimer = null;

// Formatting

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

const createText = (text, className = "") => createElement("span", { className }, text);
const formatPercent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatAnswer = (answer) => ANSWER_NAMES.get(answer) ?? answer;
const foldName = (name) => name.normalize("NFKC").toLowerCase().trim();

function showNotice(text, isError = false) {
  ui.notice.textContent = text;
  ui.notice.classList.toggle("error", isError);
}

// Pages

const getItems = (queue = view.queue) => state.queues[queue];
const isPending = (item) => item.answer === null;

function getGridSize() {
  if (narrowScreen.matches) return { columns: 2, rows: 3 };
  return { columns: 5, rows: tallScreen.matches ? 3 : 2 };
}

// Returns the pages of the current queue. A page is a list of groups, each of one predicted class.
function buildPages() {
  if (view.layout === "single") return getItems().map((item) => [[item]]);
  const { columns, rows } = getGridSize();
  const classes = [...Map.groupBy(getItems(), (item) => item.label ?? "")];
  classes.sort(([first], [second]) => first.localeCompare(second, "en", { numeric: true }));
  const pages = [];
  let freeRows = 0;
  for (const [, items] of classes) {
    while (items.length) {
      if (!freeRows) {
        pages.push([]);
        freeRows = rows;
      }
      const group = items.splice(0, freeRows * columns);
      pages.at(-1).push(group);
      freeRows -= Math.ceil(group.length / columns);
    }
  }
  return pages;
}

function getPosition() {
  const pages = buildPages();
  const pageIndex = pages.findIndex((page) => page.flat().some((item) => item.index === view.anchor));
  const groups = pages[pageIndex] ?? [];
  const items = groups.flat();
  const target = view.layout === "single" ? items[0] : items.find((item) => item.index === view.selected);
  return { pages, pageIndex, groups, items, target };
}

function showItem(item) {
  Object.assign(view, { anchor: item?.index ?? null, selected: null, isPickerOpen: false });
}

function showNextPendingPage() {
  const { pages, pageIndex } = getPosition();
  const rotated = [...pages.slice(pageIndex + 1), ...pages.slice(0, pageIndex + 1)];
  showItem(rotated.flat(2).find(isPending));
}

function openQueue(queue) {
  Object.assign(view, { queue, layout: QUEUES[queue].layout, anchor: null });
  history.replaceState(null, "", `#${queue}`);
  showNextPendingPage();
}

const findPendingQueue = () => Object.keys(QUEUES).find((queue) => getItems(queue).some(isPending));

function turnPage(step) {
  const { pages, pageIndex } = getPosition();
  const page = pages[(pageIndex < 0 ? pages.length : pageIndex) + step];
  if (page) showItem(page[0][0]);
}

function moveSelection(step) {
  const { items, target } = getPosition();
  if (view.layout === "single" || !items.length) return turnPage(Math.sign(step));
  const item = target ? items[items.indexOf(target) + step] : items[0];
  if (item) view.selected = item.index;
  else if (Math.abs(step) === 1) turnPage(step);
}

function toggleLayout() {
  if (view.queue === "label_errors") return;
  const { items, target } = getPosition();
  view.layout = view.layout === "grid" ? "single" : "grid";
  showItem(target ?? items.find(isPending) ?? items[0]);
}

// Server

function makeUrl(path, parameters = {}) {
  return `${path}?${new URLSearchParams({ ...parameters, token })}`;
}

async function requestState(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ run: state.run, ...body }),
    keepalive: true, // A reload does not cancel the request.
  };
  const response = await fetch(makeUrl(path), options).catch(() => {
    throw new Error(`${body ? "Not saved. " : ""}The server does not respond: run ssl-cotrain review again.`);
  });
  const content = await response.json();
  if (content.state) setState(content.state);
  if (!response.ok) throw new Error(content.error);
}

function setState(newState) {
  const previous = state;
  state = newState;
  if (state.run !== previous?.run) {
    undoStack = [];
    const requested = location.hash.slice(1);
    const fallback = findPendingQueue() ?? "audit";
    openQueue(!previous && Object.hasOwn(QUEUES, requested) ? requested : fallback);
    showNotice("");
  }
  for (const name of state.classes) {
    if (shortcuts.length < CLASS_KEYS.length && !findShortcut(name)) shortcuts.push({ name, lastUsed: 0 });
  }
  shortcuts = shortcuts.filter(({ name }) => state.classes.includes(name));
  if (isRetraining()) {
    if (!ui.retraining.open) ui.retraining.showModal();
    clearTimeout(pollTimer);
    pollTimer = setTimeout(() => enqueueAction(refreshState), POLL_INTERVAL_MS);
  }
}

const isRetraining = () => state.retraining?.status === "running";
const refreshState = () => requestState("api/state");

// Actions run one at a time, so a key always applies to the page that the previous key led to.
function enqueueAction(action) {
  pendingActions = pendingActions
    .then(action)
    .catch((error) => {
      if (state && isRetraining()) state.retraining = { status: "failed", message: error.message };
      showNotice(error.message, true);
    })
    .then(() => state && render());
}

// Answers

// Each change names the answer that it replaces, so a stale tab cannot overwrite a newer one.
async function saveAnswers(items, getAnswer) {
  const changes = items.map((item) => ({ index: item.index, previous: item.answer, answer: getAnswer(item) }));
  await requestState("api/answers", { queue: view.queue, changes });
  const saved = new Map(getItems().map((item) => [item.index, item.answer]));
  undoStack.push({
    view: { ...view, isPickerOpen: false },
    changes: changes.map(({ index, previous }) => ({ index, previous: saved.get(index), answer: previous })),
  });
  const summary = items.length === 1 ? formatAnswer(saved.get(items[0].index)) : formatCount(items.length, "answer");
  showNotice(`Saved: ${summary}`);
}

async function answerTarget(answer) {
  const { target } = getPosition();
  if (!target) return showNotice("Select an image first.");
  clearSearch();
  await saveAnswers([target], () => answer);
  assignShortcut(getItems().find((item) => item.index === target.index).answer);
  view.isPickerOpen = false;
  if (view.layout === "single") showNextPendingPage();
}

const listConfirmable = (items) => items.filter((item) => isPending(item) && item.label !== null);

async function confirmPage() {
  const { items } = getPosition();
  if (!items.length) {
    if (findPendingQueue()) openQueue(findPendingQueue());
    return;
  }
  const confirmable = listConfirmable(items);
  if (confirmable.length) await saveAnswers(confirmable, (item) => item.label);
  if (!getPosition().items.some(isPending)) showNextPendingPage();
}

async function keepGivenLabel() {
  const givenLabel = getPosition().target?.given_label;
  if (givenLabel) await answerTarget(givenLabel);
}

async function undoAnswer() {
  const entry = undoStack.pop();
  if (!entry) return;
  await requestState("api/answers", { queue: entry.view.queue, changes: entry.changes });
  Object.assign(view, entry.view);
  showNotice(`Undid ${formatCount(entry.changes.length, "answer")}.`);
}

// Class picker

const findShortcut = (name) => shortcuts.find((shortcut) => shortcut.name === name);

// With more classes than keys, a class that is used takes the least recently used key.
function assignShortcut(name) {
  if (!state.classes.includes(name)) return;
  const oldest = shortcuts.reduceRight((first, second) => (second.lastUsed < first.lastUsed ? second : first));
  Object.assign(findShortcut(name) ?? oldest, { name, lastUsed: performance.now() });
}

// Returns the picker's entries as {name, key, isNew}, filtered by the search text.
function listClassChoices() {
  const text = ui.search.value.trim();
  const query = foldName(text);
  if (!query) {
    const others = state.classes.filter((name) => !findShortcut(name)).map((name) => ({ name }));
    return [...shortcuts.map(({ name }, position) => ({ name, key: CLASS_KEYS[position] })), ...others];
  }
  const getRank = (name) => (foldName(name) === query ? -1 : foldName(name).indexOf(query));
  const matches = state.classes.filter((name) => foldName(name).includes(query));
  const choices = matches.sort((first, second) => getRank(first) - getRank(second)).map((name) => ({ name }));
  if (!matches.some((name) => foldName(name) === query)) choices.push({ name: text, isNew: true });
  return choices;
}

function clearSearch() {
  ui.search.value = "";
  ui.search.blur();
  view.highlighted = 0;
}

// Rendering

function createButton(action, properties, ...children) {
  return createElement("button", { ...properties, onclick: () => enqueueAction(action) }, ...children);
}

function getImageUrl(item) {
  return makeUrl(`images/${state.run}/${item.index}`, { size: view.layout === "grid" ? "small" : "large" });
}

function renderHeader() {
  const name = state.workdir.split(/[\\/]/).at(-1);
  document.title = `${name} · Review labels`;
  Object.assign(ui.workdir, { textContent: name, title: state.workdir });
  ui.queues.replaceChildren(
    ...Object.entries(QUEUES).map(([queue, { title }]) => {
      const total = getItems(queue).length;
      const answered = total - getItems(queue).filter(isPending).length;
      const className = total && answered === total ? "complete" : "";
      const counter = createElement("small", { className }, total ? `${answered}/${total}` : "0");
      return createButton(() => openQueue(queue), { ariaCurrent: String(queue === view.queue) }, title, counter);
    }),
  );
  ui.retrain.textContent = state.has_model ? "Retrain" : "Train";
  ui.retrain.disabled = !Object.values(state.queues).flat().some((item) => ![null, SKIP_ANSWER].includes(item.answer));
  ui.retrain.title = ui.retrain.disabled ? "Label some images first" : "Train a new run with these answers";
  ui.accuracy.replaceChildren(...createAccuracyMeter());
}

function createAccuracyMeter() {
  const { checked, estimated_accuracy: accuracy, interval, error } = state.audit;
  if (error) return [createText(error, "muted")];
  if (!state.has_model) return [];
  if (!interval) {
    const estimate = state.estimated_accuracy === null ? "" : `The model estimates ${formatPercent(state.estimated_accuracy)}. `;
    return [createText(`${estimate}Audit to measure the accuracy.`, "muted")];
  }
  const [lower, upper] = interval;
  const range = createElement("i");
  const marker = createElement("i");
  Object.assign(range.style, { left: formatPercent(lower, 1), right: formatPercent(1 - upper, 1) });
  marker.style.left = formatPercent(accuracy, 1);
  // Until most classes are checked, the weighted estimate jumps with each answer, so a count is shown.
  const isEarly = upper - lower > MAX_ESTIMATE_INTERVAL_WIDTH;
  const correctCount = getItems("audit").filter((item) => item.answer === item.label).length;
  return [
    createElement("b", {}, isEarly ? `${correctCount} of ${checked}` : formatPercent(accuracy, 1)),
    " correct ",
    createText(`· 95% interval ${formatPercent(lower)} to ${formatPercent(upper)}`, "muted"),
    createElement("div", { className: "interval" }, range, isEarly ? null : marker),
  ];
}

function getStatus(item) {
  if (isPending(item)) return "pending";
  if (item.answer === SKIP_ANSWER) return "answered skipped";
  return item.answer === (item.given_label ?? item.label) ? "answered confirmed" : "answered corrected";
}

function createTile(item) {
  const placeholder = createText(`No image to show for ${item.id}`, "placeholder");
  const image = createElement("img", { src: getImageUrl(item), alt: item.id, draggable: false });
  image.onerror = () => image.replaceWith(placeholder);
  const status = getStatus(item);
  const mark = { "answered confirmed": "✓ ", "answered corrected": "→ " }[status] ?? "";
  const caption = createElement(
    "span",
    { className: "caption" },
    createText(isPending(item) ? item.id.split("/").at(-1) : mark + formatAnswer(item.answer), "truncated"),
  );
  const selectTile = () => Object.assign(view, { selected: item.index, isPickerOpen: true });
  const properties = { className: `tile ${status}`, title: item.id, ariaPressed: String(item.index === view.selected) };
  return createButton(selectTile, properties, image, caption);
}

function createHeading(items) {
  const [{ label, given_label: givenLabel, confidence }] = items;
  if (label === null) return ["Which class is this?"];
  if (givenLabel) return [createText("Labelled ", "muted"), givenLabel, createText(", but looks like ", "muted"), label];
  if (view.layout === "grid") return [createText("Predicted as ", "muted"), label];
  const confidenceText = confidence === null ? "" : ` with ${formatPercent(confidence)} confidence`;
  return [createText("Predicted as ", "muted"), label, createText(confidenceText, "muted")];
}

function createGroup(items) {
  const columns = view.layout === "grid" ? getGridSize().columns : 1;
  const group = createElement(
    "section",
    { className: "group" },
    createElement("h2", { className: narrowScreen.matches ? "" : "truncated" }, ...createHeading(items)),
    createElement("div", { className: "tiles" }, ...items.map(createTile)),
  );
  group.style.setProperty("--columns", columns);
  group.style.setProperty("--rows", Math.ceil(items.length / columns));
  return group;
}

function createQueueSummary() {
  const items = getItems();
  const correctedCount = items.filter((item) => item.label !== null && getStatus(item).endsWith("corrected")).length;
  const nextQueue = findPendingQueue();
  const nextStep = nextQueue
    ? createButton(() => openQueue(nextQueue), { className: "primary" }, `Go to ${QUEUES[nextQueue].title.toLowerCase()}`, createElement("kbd", {}, "Enter"))
    : createButton(startRetraining, { className: "primary", hidden: ui.retrain.disabled }, `${ui.retrain.textContent} with these answers`);
  const details = `${formatCount(items.length, "answer")} saved${correctedCount ? `, with ${formatCount(correctedCount, "correction")}` : ""}.`;
  return createElement(
    "div",
    { className: "message" },
    createElement("h2", {}, items.length ? "This queue is done" : "Nothing to review"),
    createText(items.length ? details : QUEUES[view.queue].emptyText, "muted"),
    nextStep,
  );
}

function renderStage({ pages, pageIndex, groups, items, target }) {
  ui.instruction.textContent = QUEUES[view.queue].instruction;
  ui.position.textContent = pageIndex < 0 ? "Done" : `${pageIndex + 1} of ${pages.length}`;
  ui.pager.hidden = !pages.length;
  ui.previous.disabled = pageIndex === 0;
  ui.next.disabled = pageIndex < 0 || pageIndex === pages.length - 1;
  ui.layout.hidden = !items.length || view.queue === "label_errors";
  ui.layout.firstChild.textContent = view.layout === "grid" ? "One at a time" : "Grid";
  ui.stage.className = view.layout;
  ui.stage.replaceChildren(...(groups.length ? groups.map(createGroup) : [createQueueSummary()]));

  const confirmable = listConfirmable(items);
  ui.undo.disabled = !undoStack.length;
  ui.confirm.hidden = !confirmable.length && (!items.length || items.some(isPending));
  ui.confirm.firstChild.textContent = getConfirmText(items, confirmable);
  ui.keep.hidden = !target?.given_label;
  ui.keep.firstChild.textContent = `Keep ${target?.given_label}`;
  ui.openPicker.hidden = view.layout === "grid" || !target;
  ui.openPicker.textContent = target?.label === null ? "Choose a class" : "Other class";

  for (const item of pages.slice(pageIndex + 1, pageIndex + 1 + PRELOADED_PAGES).flat(2)) {
    new Image().src = getImageUrl(item);
  }
}

function getConfirmText(items, confirmable) {
  if (!confirmable.length) return "Next";
  if (view.layout === "single") return `${items[0].given_label ? "Change to" : "Confirm"} ${items[0].label}`;
  return `Confirm ${confirmable.length < items.length ? "the other" : "all"} ${confirmable.length}`;
}

function renderPicker({ target }) {
  const isSearching = ui.search.value.trim() !== "";
  const buttons = listClassChoices().map(({ name, key, isNew }, position) => {
    const button = createButton(
      () => answerTarget(name),
      { disabled: !target, title: name },
      createText(isNew ? `New class: ${name}` : name),
      key ? createElement("kbd", {}, key) : null,
    );
    button.classList.toggle("highlighted", isSearching && position === view.highlighted);
    button.classList.toggle("current", name === (target?.answer ?? target?.given_label ?? target?.label));
    return button;
  });
  if (!isSearching && buttons.length > CLASS_KEYS.length) buttons.splice(CLASS_KEYS.length, 0, createElement("hr"));
  if (!buttons.length) buttons.push(createText("There are no classes yet. Type the first name above.", "muted"));
  ui.classes.replaceChildren(...buttons);
  ui.classes.querySelector(".highlighted")?.scrollIntoView({ block: "nearest" });
  ui.pickerTitle.textContent = target ? "This image is" : "Select an image to change it";
  ui.preview.replaceChildren(...(target ? [createElement("img", { src: getImageUrl(target), alt: "" })] : []));
  ui.picker.classList.toggle("open", view.isPickerOpen);
  ui.search.disabled = ui.noClass.disabled = ui.skip.disabled = !target;
}

function createTransitionList(title, transitions) {
  if (!transitions.length) return null;
  const rows = transitions.map(({ source, target, count }) =>
    createElement("li", {}, `${source} → ${formatAnswer(target)}`, createElement("b", {}, count.toLocaleString("en"))),
  );
  return createElement("section", {}, createElement("h3", {}, title), createElement("ul", {}, ...rows));
}

function createRetrainingSummary(summary) {
  const formatChange = (values, format) => values.filter((value) => value !== null).map(format).join(" → ");
  const figures = {
    "Estimated accuracy": formatChange(summary.estimated_accuracy, (value) => formatPercent(value, 1)),
    "Audited before": summary.audited_accuracy === null ? "" : formatPercent(summary.audited_accuracy, 1),
    "Given labels": formatChange(summary.label_count, (value) => value.toLocaleString("en")),
    "Labels changed": summary.compared_count
      ? `${summary.changed_count.toLocaleString("en")} of ${summary.compared_count.toLocaleString("en")}`
      : "",
  };
  const entries = Object.entries(figures)
    .filter(([, value]) => value)
    .map(([name, value]) => createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)));
  return [
    createElement("dl", {}, ...entries),
    createTransitionList("Most frequent label changes", summary.changes),
    createTransitionList("Top confusions in your answers", summary.confusions),
    ...summary.warnings.map((warning) => createElement("p", {}, warning)),
    createText(`The page now shows ${state.workdir}, with a new audit sample.`, "muted"),
  ].filter((element) => element !== null);
}

function renderRetraining() {
  if (!ui.retraining.open) return;
  const { status, message, progress, summary } = state.retraining;
  ui.retrainingTitle.textContent = { running: "Training…", finished: "Training finished", failed: "Training failed" }[status];
  ui.closeRetraining.hidden = status === "running";
  const children = status === "finished" ? createRetrainingSummary(summary) : [createText(message, "muted")];
  if (status === "running") children.unshift(createElement("progress", progress === null ? {} : { value: progress }));
  ui.retrainingBody.replaceChildren(...children);
  if (status !== "running") ui.closeRetraining.focus();
}

function render() {
  const position = getPosition();
  renderHeader();
  renderStage(position);
  renderPicker(position);
  renderRetraining();
}

// Input

const startRetraining = () => requestState("api/retrain", {});

function handleSearchKey(event) {
  const choices = listClassChoices();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    view.highlighted = Math.max(0, Math.min(view.highlighted + step, choices.length - 1));
  } else if (event.key === "Enter" && ui.search.value.trim()) {
    const { name } = choices[view.highlighted];
    clearSearch();
    enqueueAction(() => answerTarget(name));
  } else if (event.key === "Escape") {
    clearSearch();
  } else {
    return;
  }
  event.preventDefault();
  renderPicker(getPosition());
}

const KEY_ACTIONS = new Map([
  ["enter", confirmPage],
  ["x", () => answerTarget(NONE_ANSWER)],
  ["s", () => answerTarget(SKIP_ANSWER)],
  ["k", keepGivenLabel],
  ["u", undoAnswer],
  ["g", toggleLayout],
  ["escape", () => Object.assign(view, { selected: null, isPickerOpen: false })],
  ["arrowleft", () => moveSelection(-1)],
  ["arrowright", () => moveSelection(1)],
  ["arrowup", () => moveSelection(-getGridSize().columns)],
  ["arrowdown", () => moveSelection(getGridSize().columns)],
  ...CLASS_KEYS.map((key, position) => [key, () => shortcuts[position] && answerTarget(shortcuts[position].name)]),
]);

function handleKey(event) {
  if (!state || ui.retraining.open || event.isComposing) return;
  if (event.target === ui.search) return handleSearchKey(event);
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const key = hasModifier ? { z: "u" }[event.key] : event.key.toLowerCase();
  if (key === "/" || key === "n") {
    event.preventDefault();
    if (ui.search.disabled) return showNotice("Select an image first.");
    ui.picker.classList.add("open");
    return ui.search.focus();
  }
  // Enter activates a button that was reached with Tab.
  if (!KEY_ACTIONS.has(key) || (key === "enter" && event.target.closest("button"))) return;
  event.preventDefault();
  // A held key must not answer images that nobody has looked at.
  if (!event.repeat || key.startsWith("arrow")) enqueueAction(KEY_ACTIONS.get(key));
}

for (const [button, action] of [
  [ui.confirm, confirmPage],
  [ui.keep, keepGivenLabel],
  [ui.undo, undoAnswer],
  [ui.layout, toggleLayout],
  [ui.retrain, startRetraining],
  [ui.previous, () => turnPage(-1)],
  [ui.next, () => turnPage(1)],
  [ui.noClass, () => answerTarget(NONE_ANSWER)],
  [ui.skip, () => answerTarget(SKIP_ANSWER)],
  [ui.openPicker, () => (view.isPickerOpen = true)],
  [ui.closePicker, () => (view.isPickerOpen = false)],
]) {
  button.onclick = () => enqueueAction(action);
}
ui.search.oninput = () => {
  view.highlighted = 0;
  renderPicker(getPosition());
};
ui.retraining.oncancel = (event) => isRetraining() && event.preventDefault();
narrowScreen.onchange = tallScreen.onchange = () => state && render();
document.addEventListener("keydown", handleKey);
// A clicked button takes no focus, so Enter still confirms.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || enqueueAction(refreshState));
enqueueAction(refreshState);
