// Charts over time, which follow the window's width and its colour scheme.

import { moment } from "./format.js";

/**
 * @typedef {import("uplot").Series & { label: string, tone: string, alpha?: number }} Trace
 * @typedef {{ label: string, traces: Trace[], format: (value: number) => string, isLog?: boolean, isFromZero?: boolean,
 *   steps?: number[], height?: number, hasLegend?: boolean }} Design
 */

const scheme = matchMedia("(prefers-color-scheme: dark)");

/** @param {string} name */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {Design} design @returns {Omit<import("uplot").Options, "width">} */
function options({ traces, format, isLog, isFromZero, steps, height = 170, hasLegend = true }) {
  const font = `12px ${getComputedStyle(document.body).fontFamily}`;
  const axis = { font, stroke: () => colour("muted"), ticks: { show: false }, grid: { show: false } };
  /** @type {import("uplot").Scale} */
  const linear = isFromZero ? { range: (_, __, most) => [0, 1.05 * most || 1] } : {};
  /** @param {number} seconds @param {number} step */
  const clock = (seconds, step) => moment(seconds) + (step < 60 ? `:${String(seconds % 60).padStart(2, "0")}` : "");
  return {
    height,
    padding: [10, 24, 0, 0],
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    // The legend is styled only once, so its colours must follow the scheme by themselves.
    legend: { show: hasLegend, markers: { stroke: (_, place) => `var(--${traces[place - 1].tone})` } },
    scales: {
      y: isLog ? { distr: 3, range: (_, least, most) => uPlot.rangeLog(least ?? 0.001, most ?? 1, 10, true) } : linear,
    },
    axes: [
      { ...axis, size: 28, space: 72, values: (_, ticks, __, ___, step) => ticks.map((tick) => clock(tick, step)) },
      {
        ...axis,
        size: 60,
        ...(steps && { incrs: steps, space: 24 }),
        grid: { stroke: () => colour("line"), width: 1, filter: (_, ticks) => (isLog ? powersOfTen(ticks) : ticks) },
        filter: (_, ticks) => (isLog ? powersOfTen(ticks) : ticks),
        values: (_, ticks) => ticks.map((tick) => (tick == null ? "" : format(tick))),
      },
    ],
    series: [
      {},
      ...traces.map(({ tone, ...trace }) => ({
        width: 2,
        stroke: () => colour(tone),
        points: { show: false },
        /** Without a cursor, the legend has the newest value. @type {import("uplot").Series.Value} */
        value: (plot, value, place, at) => {
          const shown = at == null ? Array.from(plot.data[place]).findLast((one) => one != null) : value;
          return shown == null ? "–" : format(shown);
        },
        ...trace,
      })),
    ],
  };
}

/** @param {(number | null)[]} ticks */
function powersOfTen(ticks) {
  return ticks.map((tick) => (tick && Math.abs(Math.log10(tick) - Math.round(Math.log10(tick))) < 1e-6 ? tick : null));
}

/** A light fill under a line. @param {string} tone */
export function wash(tone) {
  return () => `${colour(tone)}22`;
}

/** Dots in the line's colour. @param {string} tone */
export function dots(tone) {
  return { show: true, size: 4, width: 0, fill: () => colour(tone) };
}

/**
 * Draws in `parent` until `signal` ends it.
 * @param {HTMLElement} parent @param {Design} design @param {import("uplot").AlignedData} data
 * @param {AbortSignal} [signal]
 */
export function chart(parent, design, data, signal) {
  const plot = new uPlot({ ...options(design), width: parent.clientWidth || 300 }, data, parent);
  plot.ctx.canvas.role = "img";
  plot.ctx.canvas.ariaLabel = design.label;
  const fit = () => plot.setSize({ width: parent.clientWidth || plot.width, height: plot.height });
  const sizes = new ResizeObserver(() => requestAnimationFrame(fit));
  sizes.observe(parent);
  scheme.addEventListener("change", () => plot.redraw(), { signal });
  signal?.addEventListener("abort", () => {
    sizes.disconnect();
    plot.destroy();
  });
  return plot;
}
