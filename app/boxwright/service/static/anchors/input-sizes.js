// The `by_input_size` table, with a button that refits at each size.

import { $, createButton, createElement, fillTable, formatInteger } from "../dom.js";

const formatPercent = (fraction) => `${+(100 * fraction).toPrecision(2)}%`;
const createPercentBar = (fraction) =>
  createElement(
    "span",
    { className: "bar" },
    createElement("meter", { value: fraction }),
    formatPercent(fraction),
  );

// [field, heading, formatter]
const COLUMNS = [
  ["small_box_fraction", "Small boxes", createPercentBar],
  ["relative_cost", "Cost", (ratio) => `${+ratio.toFixed(1)}×`],
  ["unassigned", "Unassigned", formatInteger],
  ["crowded", "Crowded", formatInteger],
  ["below_threshold", "Under IoU threshold", formatInteger],
  ["upscaled_image_fraction", "Images enlarged", formatPercent],
];

export function showInputSizes({ by_input_size: rows, options }, panel) {
  $("#input-sizes").hidden = !rows.length;
  const columns = COLUMNS.filter(([field]) => rows.every((row) => typeof row[field] === "number"));
  const createSizeCell = ({ input_size }) =>
    input_size === options.input_size
      ? createElement("strong", {}, input_size)
      : createButton(`Use ${input_size}`, () => panel.applyOptions({ input_size }));
  fillTable(
    $("#input-sizes table"),
    ["Input size", ...columns.map(([, heading]) => heading)],
    rows.map((row) => [
      createSizeCell(row),
      ...columns.map(([field, , format]) => format(row[field])),
    ]),
  );
}
