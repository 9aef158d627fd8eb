// A decode result: the picture, the table and the downloads.

import { $, createElement, fillTable, formatCount, formatInteger, saveBlob } from "../dom.js";
import { drawToFit, getClassColor, getClassName, renderFullSize } from "./drawing.js";

const INITIAL_ROW_COUNT = 20;
const ROW_COUNT_GROWTH_FACTOR = 5;
const UNIT_NAMES = {
  image: "image pixels",
  input: "the network's input pixels",
  heatmap: "heatmap cells",
};

let scene; // the displayed one; drawing.js describes its fields
let shownFile; // the first tensor file of the displayed result
const redrawScene = () => scene && drawToFit($("#picture canvas"), scene);
new ResizeObserver(redrawScene).observe($("#detection-summary")); // it has the picture's width
$("#show-captions").oninput = ({ target }) => {
  scene.hasCaptions = target.checked;
  redrawScene();
};

const formatCoordinates = (values) => values.map((value) => value.toFixed(1)).join(", ");

// Returns [width, height] of the coordinate space of batch entry `imageIndex`.
function getExtent({ coordinates, map_size, options }, imageIndex) {
  if (coordinates === "heatmap") return map_size;
  const sizes = coordinates === "input" ? [options.input_size] : options.image_size;
  return (sizes[imageIndex] ?? sizes[0]).split("x").map(Number);
}

function createLandmarkCell({ landmarks, visibility }) {
  const lines = landmarks.map((point, index) => {
    const visibilityText = visibility ? `, visibility ${visibility[index].toFixed(2)}` : "";
    return createElement("div", {}, `${index}: (${formatCoordinates(point)})${visibilityText}`);
  });
  const summary = createElement("summary", {}, formatCount(landmarks.length, "point"));
  return createElement("details", {}, summary, ...lines);
}

// Returns one table row as [heading, cell] pairs.
function buildCells(detection) {
  const { score, box, landmarks, values = {} } = detection;
  const classCell = createElement("span", { className: "swatch" }, getClassName(detection));
  classCell.style.borderColor = getClassColor(detection);
  const formatValues = (channels) => channels.map((value) => +value.toPrecision(4)).join(", ");
  return [
    ["Class", classCell],
    ["Score", score.toFixed(3)],
    ["x1, y1, x2, y2", formatCoordinates(box)],
    ...(landmarks ? [["Landmarks", createLandmarkCell(detection)]] : []),
    ...Object.entries(values).map(([name, channels]) => [name, formatValues(channels)]),
  ];
}

function showTable(detections, maxRowCount) {
  const rows = detections.slice(0, maxRowCount).map(buildCells);
  const table = $("#detections");
  const headings = rows[0]?.map(([heading]) => heading) ?? [];
  fillTable(
    table,
    headings,
    rows.map((row) => row.map(([, cell]) => cell)),
  );
  table.onpointermove = table.onpointerleave = ({ target }) => {
    const detection = detections[target.closest("tbody tr")?.sectionRowIndex];
    if (detection === scene.highlighted) return;
    scene.highlighted = detection;
    redrawScene();
  };
  $("#more-rows").hidden = detections.length <= maxRowCount;
  $("#more-rows span").textContent =
    `The table has the best ${formatInteger(maxRowCount)} of ${formatInteger(detections.length)}.`;
  $("#more-rows button").onclick = () => {
    showTable(detections, maxRowCount * ROW_COUNT_GROWTH_FACTOR);
    table.parentElement.focus({ preventScroll: true });
  };
}

export function showDetections({ request, result, response, imageFiles, bitmaps }, panel) {
  const [batchSelect, slider] = [$("#batch"), $("#score-threshold")];
  const resultThreshold = result.options.score_threshold ?? 0;

  // `previewThreshold` filters the display while the slider is dragged. Releasing it reruns the job.
  function showImage(previewThreshold = 0) {
    const imageIndex = batchSelect.selectedIndex;
    const { detections: allDetections, truncated } = result.images[imageIndex];
    const detections = allDetections.filter(({ score }) => score >= previewThreshold);
    const threshold = Math.max(previewThreshold, resultThreshold);
    $("#detection-summary").textContent =
      `${formatCount(detections.length, "detection")}${truncated ? " (capped)" : ""}` +
      `${threshold ? ` with a score of ${threshold} or more` : ""}, ` +
      `decoded as ${result.options.model ?? result.options.config}. ` +
      `Coordinates are in ${UNIT_NAMES[result.coordinates]}.`;
    showTable(detections, INITIAL_ROW_COUNT);
    const extent = getExtent(result, imageIndex);
    scene = {
      detections,
      extent,
      bitmap: bitmaps[imageIndex],
      hasCaptions: $("#show-captions").checked,
    };
    redrawScene();
    $("#download-picture").onclick = () =>
      renderFullSize(scene).toBlob((png) => saveBlob(png, `detections-${imageIndex}.png`));
  }

  // A rerun on the same tensors stays on the selected batch entry.
  const selectedIndex = shownFile === request.files[0] ? batchSelect.selectedIndex : 0;
  shownFile = request.files[0];
  const formatEntry = (index) =>
    imageFiles[index] ? `${index}: ${imageFiles[index].name}` : index;
  batchSelect.replaceChildren(
    ...result.images.map((_, index) => new Option(formatEntry(index), index)),
  );
  batchSelect.selectedIndex = Math.min(selectedIndex, result.images.length - 1);
  batchSelect.parentElement.hidden = result.images.length === 1;
  batchSelect.oninput = () => showImage();
  slider.value = resultThreshold;
  slider.oninput = () => showImage(slider.valueAsNumber);
  slider.onchange = () => panel.applyOptions({ score_threshold: slider.value });
  $("#download-json").onclick = () => saveBlob(response, "detections.json");
  showImage();
}
