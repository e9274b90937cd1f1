// The table of rows: search, filter, sort and download.

const PAGE_SIZE = 200;

/** Return `text` without case and diacritics, so that "cote" matches "Côte". */
function foldText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

class RowTable {
  constructor(report, onSelectRow) {
    this.report = report;
    this.onSelectRow = onSelectRow;
    this.search = getElement("row-search");
    this.filter = getElement("row-filter");
    this.table = getElement("row-table");
    this.collator = new Intl.Collator("en", { numeric: true });
    this.sortOrder = null;
    this.search.addEventListener("input", () => {
      // A name is searched among all rows.
      this.filter.value = "all";
      this.updateMatches();
    });
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.matches.length && onSelectRow(this.matches[0]));
    this.filter.addEventListener("change", () => this.showMembers(this.filter.value));
    getElement("more-rows").addEventListener("click", () => this.appendPage());
    getElement("save-rows").addEventListener("click", () => this.saveMatches());
    this.showPartition(report.k);
  }

  showPartition(k) {
    const { partitions, rows } = this.report;
    const partition = (this.partition = partitions[k]);
    const suffix = k === this.report.k ? "" : ` at k = ${this.report.k}`;
    const buildClusterColumn = (name, source) => ({ name, cells: source.labels, partition: source });
    this.columns = [
      { name: rows.heading, cells: rows.names, isText: true },
      buildClusterColumn("cluster", partition),
      partition.names && { name: "cluster name", cells: partition.labels.map((label) => partition.names[label] ?? ""), isText: true },
      suffix && buildClusterColumn(`cluster${suffix}`, partitions[this.report.k]),
      rows.confidence && { name: `confidence${suffix}`, cells: rows.confidence, format: (percent) => `${percent}%`, export: (percent) => percent / 100 },
      { name: "outlier", cells: rows.isOutlier, format: (flag) => (flag ? "yes" : ""), export: Boolean },
      ...rows.columns,
    ].filter(Boolean);
    const previous = this.filter.value;
    this.filter.replaceChildren(
      new Option("All rows", "all"),
      new Option(`Outliers (${formatNumber(rows.outlierCount, 12)})`, "outliers"),
      ...partition.titles.map((_, cluster) => new Option(describeCluster(partition, cluster), cluster)),
    );
    this.filter.value = previous === "outliers" ? previous : "all";
    this.sortOrder = null;
    this.updateMatches();
  }

  /** List the rows of `group`, which is a cluster's number, "outliers" or "all". */
  showMembers(group) {
    this.filter.value = group;
    this.search.value = "";
    this.updateMatches();
  }

  updateMatches() {
    const { names, isOutlier, prefix, columns, totalCount, outlierCount } = this.report.rows;
    const [group, query] = [this.filter.value, foldText(this.search.value.trim())];
    const isMember = (row) => group === "all" || (group === "outliers" ? isOutlier[row] : this.partition.labels[row] === Number(group));
    this.matches = [...names.keys()].filter(isMember);
    if (query) {
      const folded = (this.foldedNames ??= names.map(foldText));
      const foldedPrefix = foldText(prefix);
      const term = query.startsWith(foldedPrefix) ? query.slice(foldedPrefix.length) : query;
      const getRank = (row) => (folded[row] === term ? 0 : folded[row].startsWith(term) ? 1 : 2);
      const texts = (this.foldedTexts ??= columns.filter((column) => column.isText).map((column) => column.cells.map(foldText)));
      const isMatch = (row) => folded[row].includes(term) || texts.some((cells) => cells[row].includes(query));
      this.matches = this.matches.filter(isMatch).sort((a, b) => getRank(a) - getRank(b));
    }
    if (this.sortOrder) {
      const { column, sign } = this.sortOrder;
      const keys = column.isText ? column.cells : column.cells.map((cell) => (cell === "" ? -Infinity : Number(cell)));
      const compare = column.isText ? this.collator.compare : (a, b) => (a > b) - (a < b);
      this.matches.sort((a, b) => sign * compare(keys[a], keys[b]));
    }
    const count = `${formatNumber(this.matches.length, 12)} ${this.matches.length === 1 ? "row" : "rows"}`;
    const groupSize = { all: totalCount, outliers: outlierCount }[group] ?? this.partition.sizes[group];
    let status = this.matches.length < groupSize ? `${count}, sampled from ${formatNumber(groupSize, 12)}` : count;
    if (query) status = `${count} found${names.length < totalCount ? ` in the sample of ${formatNumber(names.length, 12)}` : ""}`;
    getElement("row-count").textContent = status;
    this.renderHeadings();
    this.table.tBodies[0].replaceChildren();
    this.table.parentElement.scrollTop = 0;
    this.appendPage();
  }

  renderHeadings() {
    const headings = this.columns.map((column) => {
      const heading = Object.assign(createElement("th", "", column.isText ? "text" : ""), { scope: "col" });
      const sign = this.sortOrder?.column === column ? this.sortOrder.sign : 0;
      if (sign) heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      heading.appendChild(createElement("button", column.name)).addEventListener("click", () => {
        this.sortOrder = { column, sign: -sign || 1 };
        this.updateMatches();
        this.table.tHead.querySelector("[aria-sort] button").focus({ preventScroll: true });
      });
      return heading;
    });
    this.table.tHead.rows[0].replaceChildren(...headings);
  }

  appendPage() {
    const body = this.table.tBodies[0];
    for (const row of this.matches.slice(body.rows.length, body.rows.length + PAGE_SIZE)) {
      const tableRow = body.insertRow();
      const heading = tableRow.appendChild(Object.assign(createElement("th"), { scope: "row" }));
      heading.appendChild(createElement("button", this.report.rows.names[row], "link")).addEventListener("click", () => this.onSelectRow(row));
      for (const { cells, format = String, partition, isText } of this.columns.slice(1)) {
        const cell = tableRow.appendChild(createElement("td", format(cells[row]), isText ? "text" : ""));
        if (partition) cell.prepend(createSwatch(partition, cells[row]), " ");
      }
    }
    getElement("more-rows").hidden = body.rows.length >= this.matches.length;
  }

  saveMatches() {
    // kmx supplies the escaped form of each text that a spreadsheet would evaluate as a formula.
    const escapes = new Map(this.report.rows.csvEscapes);
    const formatField = (value) => {
      const text = escapes.get(value) ?? String(value);
      return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const records = this.matches.map((row) => this.columns.map((column) => (column.export ?? String)(column.cells[row])));
    const lines = [this.columns.map((column) => column.name), ...records].map((record) => `${record.map(formatField).join(",")}\n`);
    saveFile("rows.csv", new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  }
}
