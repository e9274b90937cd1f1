// Helpers that the other scripts share. Users' text enters the page only as text nodes.

function getElement(id) {
  return document.getElementById(id);
}

function createElement(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function createSwatch(partition, cluster) {
  const swatch = createElement("span", "", "swatch");
  swatch.style.background = cluster < 0 ? "var(--faint)" : `var(--color-${partition.colors[cluster]})`;
  return swatch;
}

/** Return the nodes of `text` with a line break opportunity between the words of each long name. */
function splitAtSeparators(text) {
  return text.split(/( )/).map((word) => {
    if (word.length <= 16) return word;
    const name = createElement("span", "", "name");
    const parts = word.split(/(?<=_)|(?<=[A-Za-z]{11}[a-z])(?=[A-Z][a-z][A-Za-z]{6})/);
    name.append(...parts.flatMap((part) => [part, createElement("wbr")]));
    return name;
  });
}

function saveFile(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function describeCluster(partition, cluster) {
  if (cluster < 0) return "No cluster (noise)";
  return `Cluster ${cluster}${partition.titles[cluster] ? `: ${partition.titles[cluster]}` : ""}`;
}

/** Return the lines that describe `row` in the partition into `k` clusters, starting with its name. */
function describeRow(report, k, row) {
  const { prefix, names, confidence, isOutlier, columns } = report.rows;
  const lines = [prefix + names[row], describeCluster(report.partitions[k], report.partitions[k].labels[row])];
  if (confidence) lines.push(`Confidence${k === report.k ? "" : ` at k = ${report.k}`}: ${confidence[row]}%`);
  if (isOutlier[row]) lines.push("Outlier");
  return [...lines, ...columns.map(({ name, cells }) => `${name}: ${cells[row] || "–"}`)];
}
