// Connects the figure, the table of rows and the choice of k. kmx renders each k's tables into <template> elements.

const report = JSON.parse(getElement("report-data").textContent);
const selectedContent = new Map();
let currentK = report.k;
let selectedRow = null;

function showPartition(k) {
  currentK = k;
  for (const slot of document.querySelectorAll("div[data-slot]")) {
    if (!selectedContent.has(slot)) selectedContent.set(slot, [...slot.childNodes]);
    const template = document.querySelector(`template[data-slot="${slot.dataset.slot}"][data-k="${k}"]`);
    slot.replaceChildren(...(template ? [template.content.cloneNode(true)] : selectedContent.get(slot)));
  }
  for (const button of document.querySelectorAll("button[data-k]")) {
    button.setAttribute("aria-pressed", Number(button.dataset.k) === k);
  }
  revealCurrentK();
  figure?.showPartition(k);
  rowTable?.showPartition(k);
  renderSelectedRow();
}

/** Scroll the list of k, which may be wider than a phone, to the current one. */
function revealCurrentK() {
  const button = document.querySelector("#k-switch [aria-pressed='true']");
  if (!button) return;
  const [inner, outer] = [button, button.parentElement].map((element) => element.getBoundingClientRect());
  if (inner.left < outer.left || inner.right > outer.right) button.parentElement.scrollLeft += inner.left - outer.left - outer.width / 2;
}

function renderSelectedRow() {
  if (selectedRow === null) return;
  const [name, ...details] = describeRow(report, currentK, selectedRow);
  if (figure && !report.views.some((view) => view.rows?.includes(selectedRow))) details.push("Not marked in the figure");
  getElement("selected-row").replaceChildren(createElement("b", name), ` · ${details.join(" · ")}`);
  getElement("selected-row").hidden = false;
}

function selectRow(row) {
  selectedRow = row;
  renderSelectedRow();
  const isDrawn = figure?.markRow(row);
  getElement(isDrawn ? "chart-frame" : "selected-row").scrollIntoView({ block: "nearest" });
}

document.documentElement.classList.add("interactive");
revealCurrentK();
const figure = report.views.length ? new ClusterFigure(report, selectRow) : null;
const rowTable = report.rows ? new RowTable(report, selectRow) : null;

document.addEventListener("click", (event) => {
  const { k, members } = event.target.closest("button")?.dataset ?? {};
  if (k) showPartition(Number(k));
  if (members) {
    rowTable.showMembers(members);
    getElement("rows").scrollIntoView();
  }
  // In a notebook's frame, a link to a fragment would load the notebook.
  const link = event.target.closest("a[href^='#']");
  if (link && window !== window.parent) {
    event.preventDefault();
    getElement(link.hash.slice(1)).scrollIntoView();
  }
});
