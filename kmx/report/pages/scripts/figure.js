// The interactive figure: a scatter plot, a map or mean curves, with a legend, tooltips and zoom.

const MAX_NAMED_POINTS = 60;
const MAX_BADGES = 30;
const MAX_LEGEND_ENTRIES = 100;
const HOVER_RADIUS = 24;

function getThemeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function addAlpha(color, alpha) {
  return Chart.helpers.color(color).alpha(alpha).rgbString();
}

function formatNumber(value, digits = 4) {
  return Number(value.toPrecision(digits)).toLocaleString("en-US", { maximumFractionDigits: 20 });
}

/** Convert the integers of `packed` back to numbers. A missing value stays null. */
function unpackNumbers(packed) {
  return packed.codes.map((code) => (code === null ? null : packed.offset + code * packed.step));
}

function unpackPoints(packed) {
  const y = unpackNumbers(packed.y);
  return unpackNumbers(packed.x).map((x, index) => ({ x, y: y[index], index }));
}

class ClusterFigure {
  constructor(report, onSelectRow) {
    this.report = report;
    this.view = report.views[0];
    this.k = report.k;
    this.highlightedCluster = null;
    this.selectedRow = null;
    this.frame = getElement("chart-frame");
    this.canvas = this.frame.querySelector("canvas");
    this.tooltip = getElement("tooltip");
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;

    for (const button of document.querySelectorAll("[data-view]")) {
      button.addEventListener("click", () => this.showView(report.views[button.dataset.view]));
    }
    getElement("zoom-in").addEventListener("click", () => this.chart.zoom(1.5));
    getElement("zoom-out").addEventListener("click", () => this.chart.zoom(0.25));
    getElement("zoom-reset").addEventListener("click", () => this.chart.resetZoom());
    getElement("save-image").addEventListener("click", () => this.canvas.toBlob((blob) => saveFile("figure.png", blob)));
    this.canvas.addEventListener("pointermove", (event) => this.showTooltip(event.buttons ? null : event));
    this.canvas.addEventListener("pointerleave", () => this.showTooltip(null));
    this.canvas.addEventListener("click", (event) => {
      const row = this.view.rows?.[this.findPoint(event)?.point.index];
      if (row !== undefined) onSelectRow(row);
      this.showTooltip(event);
    });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.createChart());
    new ResizeObserver(() => this.frame.clientWidth !== this.width && this.createChart()).observe(this.frame);
    this.showView(this.view);
  }

  get partition() {
    return this.report.partitions[this.k];
  }

  showView(view) {
    this.view = view;
    this.points = view.points ? unpackPoints(view.points) : [];
    for (const button of document.querySelectorAll("[data-view]")) {
      button.setAttribute("aria-pressed", this.report.views[button.dataset.view] === view);
    }
    getElement("caption").textContent = view.caption;
    this.canvas.setAttribute("aria-label", `${view.title}. ${view.caption}`);
    this.createChart();
  }

  showPartition(k) {
    this.k = k;
    this.highlightedCluster = null;
    this.updateChart();
  }

  /** Mark `row`, in another view if the current one does not link points to rows. Return whether it is drawn. */
  markRow(row) {
    this.selectedRow = row;
    const view = [this.view, ...this.report.views].find((candidate) => candidate.rows?.includes(row));
    if (view && view !== this.view) this.showView(view);
    else this.chart.render();
    return Boolean(view);
  }

  createChart() {
    this.chart?.destroy();
    this.width = this.frame.clientWidth;
    this.theme = Object.fromEntries(["paper", "ink", "faint", "rule", "wash"].map((name) => [name, getThemeColor(name)]));
    this.palette = Array.from({ length: this.report.colorCount }, (_, index) => getThemeColor(`color-${index}`));
    const onRangeChange = ({ chart }) => this.frame.classList.toggle("zoomed", chart.isZoomedOrPanned());
    const limit = { min: "original", max: "original" };
    const mode = "xy";
    this.frame.classList.remove("zoomed");
    this.badges = [];
    const configure = (xRange, yRange) => ({
      type: "scatter",
      data: { datasets: [] },
      plugins: [{ id: "layers", beforeDraw: (chart) => this.drawBackground(chart), afterDatasetsDraw: (chart) => this.drawLabels(chart) }],
      options: {
        animation: false,
        maintainAspectRatio: false,
        // Hover is handled by showTooltip, which does not redraw the points.
        events: [],
        layout: { padding: { top: 4, right: 4 } },
        scales: { x: this.buildScale(this.view.x, xRange, this.width - 70), y: this.buildScale(this.view.y, yRange, this.frame.clientHeight - 70) },
        plugins: {
          legend: { display: false },
          tooltip: { enabled: false },
          zoom: {
            limits: { x: limit, y: limit },
            pan: { enabled: true, mode },
            zoom: { mode, wheel: { enabled: true, modifierKey: "ctrl", speed: 0.2 }, pinch: { enabled: true }, onZoom: onRangeChange, onZoomComplete: onRangeChange },
          },
        },
      },
    });
    this.chart = new Chart(this.canvas, configure(this.view.x.range, this.view.y.range));
    if (this.view.aspect) {
      const ranges = this.fitAspect(this.chart.chartArea);
      this.chart.destroy();
      this.chart = new Chart(this.canvas, configure(...ranges));
    }
    this.updateChart();
  }

  /** Return the axis ranges, one of them widened so that a map is not distorted in `area`. */
  fitAspect(area) {
    const { x, y, aspect } = this.view;
    const unitsPerPixel = Math.max((x.range[1] - x.range[0]) / area.width, (aspect * (y.range[1] - y.range[0])) / area.height);
    const center = ([low, high], length) => [(low + high - length) / 2, (low + high + length) / 2];
    return [center(x.range, unitsPerPixel * area.width), center(y.range, (unitsPerPixel * area.height) / aspect)];
  }

  buildScale(axis, [min, max], pixels) {
    const scale = {
      type: "linear",
      min,
      max,
      title: { display: Boolean(axis.label), text: this.wrapText(axis.label, pixels), color: this.theme.ink },
      border: { color: this.theme.rule },
      grid: { color: addAlpha(this.theme.faint, 0.12), tickColor: this.theme.rule },
      ticks: { color: this.theme.faint, includeBounds: false, maxRotation: 0, autoSkipPadding: 12, maxTicksLimit: 9 },
    };
    if (axis.ticks) {
      const texts = new Map(axis.ticks);
      scale.afterBuildTicks = (built) => {
        built.ticks = [...texts.keys()].filter((value) => value >= built.min && value <= built.max).map((value) => ({ value }));
      };
      scale.ticks.callback = (value) => texts.get(value);
    } else if (axis.names) {
      scale.ticks.precision = 0;
      scale.ticks.callback = (value) => axis.names[value];
    } else if (this.view.basemap) {
      const isLongitude = axis === this.view.x;
      const wrap = (degrees) => ((((degrees + 180) % 360) + 360) % 360) - 180;
      scale.ticks.callback = (value) => (isLongitude || Math.abs(value) <= 90 ? `${formatNumber(Number(wrap(value).toFixed(8)), 8)}°` : "");
    }
    return scale;
  }

  /** Split `text` at spaces into lines of at most `pixels`, and elide a word that is wider than that. */
  wrapText(text, pixels) {
    const context = this.canvas.getContext("2d");
    context.font = `12px ${Chart.defaults.font.family}`;
    const fits = (line) => context.measureText(line).width <= Math.max(pixels, 60);
    const lines = [];
    for (let word of text.split(" ")) {
      while (!fits(word)) word = `${word.slice(0, Math.floor(0.9 * word.length) - 1)}…`;
      if (lines.length && fits(`${lines.at(-1)} ${word}`)) lines.push(`${lines.pop()} ${word}`);
      else lines.push(word);
    }
    return lines;
  }

  updateChart() {
    this.badges = [];
    const shapes = this.view.shapes?.[this.k];
    const build = this.view.points ? this.buildPointDatasets : this.view.x.names ? this.buildCurveDatasets : this.buildEllipseDatasets;
    this.chart.data.datasets = build.call(this, shapes ?? []);
    this.chart.update();
    getElement("no-figure").hidden = this.chart.data.datasets.length > 0;
    this.showTooltip(null);
    this.renderLegend();
  }

  getColor(cluster, alpha = 1) {
    const color = cluster < 0 ? this.theme.faint : this.palette[this.partition.colors[cluster]];
    return addAlpha(color, this.isDimmed(cluster) ? 0.15 * alpha : alpha);
  }

  isDimmed(cluster) {
    return this.highlightedCluster !== null && cluster !== this.highlightedCluster;
  }

  getPointLabel({ index }) {
    return this.view.rows ? this.partition.labels[this.view.rows[index]] : this.view.labels[this.k][index];
  }

  buildPointDatasets() {
    const { clientWidth, clientHeight } = this.frame;
    const radius = Math.min(4.5, Math.max(1.4, 0.15 * Math.sqrt((clientWidth * clientHeight) / this.points.length)));
    const [outliers, clipped] = [new Set(this.view.outliers), new Set(this.view.clipped)];
    const datasets = new Map();
    const members = Map.groupBy(this.points, (point) => this.getPointLabel(point));
    for (const [cluster, points] of members) {
      const color = this.getColor(cluster, this.points.length > 1000 ? 0.7 : 0.85);
      for (const point of points) {
        const pointStyle = clipped.has(point.index) ? "rectRot" : cluster < 0 || outliers.has(point.index) ? "crossRot" : "circle";
        const isDot = pointStyle === "circle";
        // Chart.js is fastest when all points of a data set share their style.
        const key = `${color} ${pointStyle}`;
        if (!datasets.has(key)) {
          datasets.set(key, {
            data: [],
            pointStyle,
            pointRadius: isDot ? radius : radius + 2.5,
            pointBorderWidth: isDot ? 0 : 1.5,
            pointBorderColor: color,
            pointBackgroundColor: isDot ? color : "transparent",
            order: this.isDimmed(cluster) ? Number.MAX_SAFE_INTEGER : isDot ? points.length : 0,
          });
        }
        datasets.get(key).data.push(point);
      }
      if (cluster >= 0 && members.size > 1 && this.k <= MAX_BADGES) this.badges.push({ cluster, ...findCentralPoint(points) });
    }
    return [...datasets.values()];
  }

  buildEllipseDatasets(shapes) {
    return shapes.map(({ cluster, vertices }) => {
      const data = unpackPoints(vertices);
      const [first, opposite] = [data[0], data[(data.length - 1) / 2]];
      if (this.k <= MAX_BADGES) this.badges.push({ cluster, x: (first.x + opposite.x) / 2, y: (first.y + opposite.y) / 2 });
      const colors = { borderColor: this.getColor(cluster), backgroundColor: this.getColor(cluster, 0.2) };
      return { cluster, data, showLine: true, fill: "shape", pointRadius: 0, borderWidth: 1.5, ...colors };
    });
  }

  buildCurveDatasets(shapes) {
    return shapes.flatMap(({ cluster, mean, lower, upper }) => {
      const buildLine = (packed, style) => ({ data: unpackNumbers(packed).map((y, x) => ({ x, y })), showLine: true, pointRadius: 0, ...style });
      const alpha = cluster === this.highlightedCluster ? 0.25 : Math.min(0.2, 0.8 / shapes.length);
      const band = [
        buildLine(lower, { borderWidth: 0, order: 1 }),
        buildLine(upper, { borderWidth: 0, order: 1, fill: "-1", backgroundColor: this.getColor(cluster, alpha) }),
      ];
      return [...band, buildLine(mean, { cluster, band, borderWidth: 2, borderColor: this.getColor(cluster) })];
    });
  }

  drawBackground(chart) {
    const { ctx: context, scales, chartArea } = chart;
    context.save();
    context.fillStyle = this.theme.paper;
    context.fillRect(0, 0, chart.width, chart.height);
    if (this.view.basemap) {
      Chart.helpers.clipArea(context, chartArea);
      context.fillStyle = this.theme.wash;
      context.strokeStyle = this.theme.rule;
      for (const polygon of (this.view.polygons ??= this.view.basemap.map(unpackPoints))) {
        context.beginPath();
        for (const { x, y } of polygon) context.lineTo(scales.x.getPixelForValue(x), scales.y.getPixelForValue(y));
        context.fill();
        context.stroke();
      }
      Chart.helpers.unclipArea(context);
    }
    context.restore();
  }

  /** Draw the cluster numbers, the selected row, and the row names if few points are visible. */
  drawLabels(chart) {
    const { ctx: context, scales, chartArea } = chart;
    const toPixels = (point) => ({ ...point, x: scales.x.getPixelForValue(point.x), y: scales.y.getPixelForValue(point.y) });
    const occupied = [];
    const reserveBox = (left, top, width, height) => {
      const isInside = left >= chartArea.left && left + width <= chartArea.right && top >= chartArea.top && top + height <= chartArea.bottom;
      const isFree = isInside && !occupied.some(([x, y, w, h]) => left < x + w && x < left + width && top < y + h && y < top + height);
      if (isFree) occupied.push([left, top, width, height]);
      return isFree;
    };
    const drawCircle = ({ x, y }, radius, stroke, fill) => {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      Object.assign(context, { strokeStyle: stroke, fillStyle: fill, lineWidth: 2 });
      context.fill();
      context.stroke();
    };
    const drawName = (point, offset) => {
      const name = this.report.rows.names[this.view.rows[point.index]];
      const text = name.length > 28 ? `${name.slice(0, 27)}…` : name;
      const { width } = context.measureText(text);
      const corners = [[offset, -7], [-offset - width, -7], [-width / 2, -offset - 14], [-width / 2, offset]];
      const corner = corners.find(([dx, dy]) => reserveBox(point.x + dx, point.y + dy, width, 14));
      if (!corner) return;
      Object.assign(context, { strokeStyle: this.theme.paper, fillStyle: this.theme.ink, lineWidth: 3, textAlign: "left" });
      context.strokeText(text, point.x + corner[0], point.y + corner[1] + 7);
      context.fillText(text, point.x + corner[0], point.y + corner[1] + 7);
    };
    context.save();
    Object.assign(context, { textBaseline: "middle", lineJoin: "round", font: `600 12px ${Chart.defaults.font.family}` });
    const isVisible = ({ x, y }) => x >= scales.x.min && x <= scales.x.max && y >= scales.y.min && y <= scales.y.max;
    const visible = this.points.filter(isVisible);
    const isSparse = visible.length <= MAX_NAMED_POINTS;
    const selected = this.view.rows && visible.find((point) => this.view.rows[point.index] === this.selectedRow);
    if (selected) {
      drawCircle(toPixels(selected), 9, this.theme.ink, "transparent");
      drawName(toPixels(selected), 13);
    }
    if (isSparse) occupied.push(...visible.map(toPixels).map(({ x, y }) => [x - 4, y - 4, 8, 8]));
    for (const badge of this.badges.filter(isVisible).map(toPixels)) {
      // The number of a small cluster would hide it, so it is drawn beside it.
      const offsets = [[0, 0], [0, -22], [22, 0], [-22, 0], [0, 22], [18, -18], [-18, 18]].slice(badge.isCompact ? 1 : 0);
      const offset = offsets.find(([dx, dy]) => reserveBox(badge.x + dx - 10, badge.y + dy - 10, 20, 20));
      if (!offset) continue;
      const center = { x: badge.x + offset[0], y: badge.y + offset[1] };
      drawCircle(center, 10, this.getColor(badge.cluster), addAlpha(this.theme.paper, 0.9));
      Object.assign(context, { fillStyle: this.theme.ink, textAlign: "center" });
      context.fillText(badge.cluster, center.x, center.y + 0.5);
    }
    context.font = `12px ${Chart.defaults.font.family}`;
    if (isSparse && this.view.rows && this.report.rows.hasNames) {
      for (const point of visible) if (point !== selected) drawName(toPixels(point), 7);
    }
    context.restore();
  }

  renderLegend() {
    const entries = this.partition.titles.slice(0, MAX_LEGEND_ENTRIES).map((title, cluster) => {
      const size = createElement("span", `(${formatNumber(this.partition.sizes[cluster], 12)})`, "aside");
      const button = createElement("button");
      button.append(createSwatch(this.partition, cluster), createElement("span"));
      button.lastChild.append(...splitAtSeparators(title ? `${cluster}: ${title} ` : `${cluster} `), size);
      button.setAttribute("aria-pressed", cluster === this.highlightedCluster);
      button.addEventListener("click", () => {
        this.highlightedCluster = cluster === this.highlightedCluster ? null : cluster;
        this.updateChart();
        getElement("legend").children[cluster].focus({ preventScroll: true });
      });
      return button;
    });
    const omittedCount = this.partition.titles.length - entries.length;
    if (omittedCount) entries.push(createElement("span", `and ${formatNumber(omittedCount, 12)} more clusters`, "aside"));
    if (this.view.outliers?.length) entries.push(createElement("span", "× outlier", "aside"));
    const { scrollTop } = getElement("legend");
    getElement("legend").replaceChildren(...entries);
    getElement("legend").scrollTop = scrollTop;
  }

  /** Return the point nearest to the pointer of `event` and its data set, or null if none is near. */
  findPoint(event) {
    const { x, y } = Chart.helpers.getRelativePosition(event, this.chart);
    let [nearest, minDistance] = [null, this.view.points ? HOVER_RADIUS : 3 * HOVER_RADIUS];
    this.chart.data.datasets.forEach((dataset, datasetIndex) => {
      if (dataset.showLine && dataset.cluster === undefined) return;
      this.chart.getDatasetMeta(datasetIndex).data.forEach((element, index) => {
        const distance = Math.hypot(element.x - x, element.y - y);
        if (distance < minDistance && this.chart.isPointInArea(element)) {
          [nearest, minDistance] = [{ dataset, element, point: dataset.data[index] }, distance];
        }
      });
    });
    return nearest;
  }

  showTooltip(event) {
    const found = event && this.findPoint(event);
    const ring = getElement("hover-ring");
    this.tooltip.hidden = ring.hidden = !found;
    if (!found) return;
    const { dataset, element, point } = found;
    const cluster = dataset.cluster ?? this.getPointLabel(point);
    const row = this.view.rows?.[point.index];
    const lines = row === undefined ? [describeCluster(this.partition, cluster)] : describeRow(this.report, this.k, row);
    if (dataset.band) {
      const [lower, upper] = dataset.band.map((line) => formatNumber(line.data[point.x].y, 3));
      lines.push(`${this.view.x.names[point.x]}: mean ${formatNumber(point.y, 3)}, band ${lower} to ${upper}`);
    }
    this.tooltip.replaceChildren(...lines.slice(0, 12).map((line) => createElement("div", line)));
    const { offsetWidth, offsetHeight } = this.tooltip;
    const left = Math.max(0, Math.min(element.x + 12, this.width - offsetWidth));
    const top = element.y > offsetHeight + 12 ? element.y - offsetHeight - 12 : element.y + 12;
    this.tooltip.style.translate = `${left}px ${top}px`;
    ring.style.translate = `${element.x}px ${element.y}px`;
  }
}

/** Return the position of the point nearest to the median of `points`. */
function findCentralPoint(points) {
  const [xs, ys] = ["x", "y"].map((key) => Float64Array.from(points, (point) => point[key]).sort());
  const middle = points.length >> 1;
  const getOffset = (sorted, value) => (value - sorted[middle]) / (sorted.at(-1) - sorted[0] || 1);
  const getDistance = ({ x, y }) => Math.hypot(getOffset(xs, x), getOffset(ys, y));
  const { x, y } = points.reduce((best, point) => (getDistance(point) < getDistance(best) ? point : best));
  return { x, y, isCompact: points.length < 200 };
}
