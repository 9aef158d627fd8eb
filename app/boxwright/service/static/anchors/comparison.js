// The tables that compare the current, fitted and spread anchors, and the fit by k and by class.

import { $, createNestedListItem, fillTable, formatInteger } from "../dom.js";

const formatScore = (score) => score.toFixed(3);
// field: [row heading, formatter]
const FIT_METRICS = {
  mean_iou: ["Mean IoU", formatScore],
  ratio_fitness: ["Ratio fitness", formatScore],
  best_possible_recall: ["Best possible recall", formatScore],
  anchors_per_box: ["Anchors per box", formatScore],
};
const ASSIGNMENT_METRICS = {
  placed_iou: ["Placed IoU", formatScore],
  positives: ["Positives", formatInteger],
  unassigned: ["Unassigned boxes", formatInteger],
  crowded: ["Crowded boxes", formatInteger],
  below_threshold: ["Boxes under the IoU threshold", formatInteger],
};

// Returns the result's anchor sets. Each `name` is a value of the option `anchor_set`.
export function listAnchorSets(result) {
  const { baseline, spread, holdout, verdict, options } = result;
  const setsByRecommendation = {
    keep: baseline && { ...baseline, name: "current", holdout_fit: holdout?.baseline_fit },
    switch: { ...result, name: options.spread ? "spread" : "fitted", holdout_fit: holdout?.fit },
    spread: spread && { ...spread, name: "spread" },
  };
  const anchorSets = Object.values(setsByRecommendation).filter(Boolean);
  const recommendedSet = setsByRecommendation[verdict.recommendation];
  const selectedSet =
    options.anchor_set === "recommended"
      ? recommendedSet
      : (anchorSets.find(({ name }) => name === options.anchor_set) ?? setsByRecommendation.switch);
  recommendedSet.isRecommended = selectedSet.isSelected = true;
  return anchorSets;
}

const formatJson = (value) => JSON.stringify(value).replaceAll(",", ", ");

export function formatAnchors({ anchors, grid }) {
  if (!grid) return anchors.join(", ");
  return Object.entries(grid)
    .map(([name, value]) => `${name}: ${formatJson(value)}`)
    .join("\n");
}

function formatLevel({ anchors, levels }, levelIndex) {
  const sizes = levels[levelIndex].mask.map((anchorIndex) => anchors[anchorIndex]);
  return sizes.map((size) => size.map(Math.round).join("×")).join(", ");
}

// Returns a section heading and a row for each metric that `anchorSet[field]` has in every set.
function buildMetricRows(heading, anchorSets, field, metrics) {
  const rows = Object.entries(metrics)
    .filter(([key]) => anchorSets.every((set) => typeof set[field]?.[key] === "number"))
    .map(([key, [title, format]]) => [title, ...anchorSets.map((set) => format(set[field][key]))]);
  return rows.length ? [[heading], ...rows] : [];
}

function showSetTable({ levels, grid, holdout }, anchorSets) {
  const buildRow = (heading, formatCell) => [heading, ...anchorSets.map(formatCell)];
  const anchorRows = grid
    ? Object.keys(grid).map((key) => buildRow(key, (set) => formatJson(set.grid[key] ?? null)))
    : levels.map(({ stride }, index) =>
        buildRow(`Stride ${stride}`, (set) => formatLevel(set, index)),
      );
  const holdoutHeading =
    holdout && `On ${formatInteger(holdout.boxes)} held-out boxes (${holdout.split})`;
  fillTable(
    $("#fit"),
    buildRow("", (set) => set.name),
    [
      [grid ? "Grid" : "Anchors"],
      ...anchorRows,
      ...buildMetricRows("On the fitted boxes", anchorSets, "fit", FIT_METRICS),
      ...buildMetricRows(holdoutHeading, anchorSets, "holdout_fit", FIT_METRICS),
      ...buildMetricRows("Assignment in training", anchorSets, "assignment", ASSIGNMENT_METRICS),
    ],
  );
  $("#fit").dataset.selectedIndex = anchorSets.findIndex((set) => set.isSelected);
}

function createUnassignedItem({ name, assignment }) {
  const counts = Object.entries(assignment.unassigned_classes).map(
    ([className, boxCount]) => `${className} (${formatInteger(boxCount)})`,
  );
  const text = `Unassigned with the ${name} anchors: ${counts.join(", ")}`;
  return createNestedListItem(text, assignment.unassigned_images);
}

export function showComparison(result, anchorSets) {
  const { sweep, classes } = result;
  showSetTable(result, anchorSets);
  const setsWithUnassigned = anchorSets.filter((set) => set.assignment?.unassigned);
  $("#unassigned").replaceChildren(...setsWithUnassigned.map(createUnassignedItem));
  $("#sweep").parentElement.hidden = !sweep.length;
  fillTable(
    $("#sweep"),
    ["k", "Mean IoU", "Ratio fitness"],
    sweep.map(({ k, fit }) => [k, formatScore(fit.mean_iou), formatScore(fit.ratio_fitness)]),
  );
  fillTable(
    $("#classes"),
    ["Class", "Boxes", `Mean IoU (${anchorSets.find((set) => set.isSelected).name})`],
    classes.map(({ name, boxes, mean_iou }) => [name, formatInteger(boxes), formatScore(mean_iou)]),
  );
}
