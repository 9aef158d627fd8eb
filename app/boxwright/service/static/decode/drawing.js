// Draws a scene: `{ detections, extent, hasCaptions }`, and optionally a `bitmap` and a
// `highlighted` detection. `extent` is the [width, height] of the detections' coordinate space.

import { createElement } from "../dom.js";

const FONT_SIZE = 13; // CSS pixels, at any screen width
const REFERENCE_SIDE = 900; // the picture side, in pixels, for which a download uses FONT_SIZE
const MAX_HEIGHT = 640; // CSS pixels
const HUE_STEP = 222.5; // the golden angle, in degrees, separates consecutive class ids
const BACKGROUND_COLOR = "#39434e";
const MAX_CAPTION_COUNT = 200;
const MAX_COVERED_FRACTION = 0.1; // of any box's area, by one caption
const LOW_SCORE = 0.1; // a detection below it is drawn translucent, with no caption
const MIN_VISIBILITY = 0.5; // a keypoint below it is not drawn

export const getClassName = ({ label, class_id }) => label ?? `class ${class_id}`;
export const getClassColor = ({ class_id }) => `hsl(${class_id * HUE_STEP} 90% 66%)`;

export function drawToFit(canvas, scene) {
  const [width, height] = scene.extent;
  const scale = Math.min(canvas.parentElement.clientWidth / width, MAX_HEIGHT / height);
  canvas.style.width = `${width * scale}px`;
  drawScene(canvas, scene, scale * devicePixelRatio, FONT_SIZE * devicePixelRatio);
}

// An image keeps its resolution. Without one, the extent is scaled to REFERENCE_SIDE.
export function renderFullSize(scene) {
  const canvas = createElement("canvas");
  const side = Math.max(...scene.extent);
  const scale = scene.bitmap ? 1 : REFERENCE_SIDE / side;
  const fontSize = FONT_SIZE * Math.max((side * scale) / REFERENCE_SIDE, 1);
  drawScene(canvas, { ...scene, highlighted: undefined }, scale, fontSize);
  return canvas;
}

function drawScene(
  canvas,
  { detections, bitmap, extent, hasCaptions, highlighted },
  scale,
  fontSize,
) {
  [canvas.width, canvas.height] = extent.map((side) => Math.round(side * scale));
  const context = canvas.getContext("2d");
  context.fillStyle = BACKGROUND_COLOR;
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (bitmap) context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  Object.assign(context, { font: `${fontSize}px system-ui, sans-serif`, textBaseline: "middle" });

  // With a highlighted detection, only it is opaque. Low scores fade only beside higher ones.
  const hasHighScore = detections[0]?.score >= LOW_SCORE;
  const isProminent = (detection) =>
    highlighted ? detection === highlighted : detection.score >= LOW_SCORE || !hasHighScore;
  if (hasCaptions) drawCaptions(context, detections.filter(isProminent), scale, fontSize);
  // Boxes are drawn over the captions, and higher scores over lower ones.
  for (const detection of detections.toReversed()) {
    context.globalAlpha = isProminent(detection) ? 1 : 0.25;
    drawDetection(context, detection, scale, fontSize / 6);
  }
}

// `maxLineWidth` is in canvas pixels. A small box gets thinner lines and smaller landmarks.
function drawDetection(context, detection, scale, maxLineWidth) {
  const { box, landmarks = [], visibility } = detection;
  const [x1, y1, x2, y2] = box.map((value) => value * scale);
  const shortSide = Math.min(x2 - x1, y2 - y1);
  const lineWidth = Math.min(Math.max(shortSide / 16, maxLineWidth / 2), maxLineWidth);
  Object.assign(context, { lineWidth, strokeStyle: getClassColor(detection) });
  context.strokeRect(x1, y1, x2 - x1, y2 - y1);
  const radius = Math.min(Math.max(shortSide / 24, 0.8 * maxLineWidth), 1.75 * maxLineWidth);
  Object.assign(context, { lineWidth: radius / 3, strokeStyle: "black" });
  landmarks.forEach(([x, y], index) => {
    if (visibility?.[index] < MIN_VISIBILITY) return;
    context.fillStyle = `hsl(${60 + index * HUE_STEP} 100% 65%)`;
    context.beginPath();
    context.arc(x * scale, y * scale, radius, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  });
}

const computeArea = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
const computeIntersectionArea = (first, second) =>
  computeArea(first.map((value, index) => (index < 2 ? Math.max : Math.min)(value, second[index])));

// Places captions greedily by descending score: above, below or inside the box. A caption that
// would overlap another caption or cover a box in all three positions is omitted.
function drawCaptions(context, detections, scale, fontSize) {
  const padding = fontSize / 4;
  const height = fontSize + padding;
  const boxes = detections.map(({ box }) => box.map((value) => value * scale));
  const hasClassNames = detections.some(({ label, class_id }) => label || class_id);
  const captionBoxes = [];
  const isFree = (candidate) =>
    candidate[1] >= 0 &&
    candidate[3] <= context.canvas.height &&
    captionBoxes.every((box) => !computeIntersectionArea(candidate, box)) &&
    boxes.every(
      (box) => computeIntersectionArea(candidate, box) <= MAX_COVERED_FRACTION * computeArea(box),
    );

  detections.slice(0, MAX_CAPTION_COUNT).forEach((detection, index) => {
    const prefix = hasClassNames ? `${getClassName(detection)}: ` : "";
    const text = prefix + detection.score.toFixed(2);
    const width = context.measureText(text).width + 2 * padding;
    const [x1, y1, , y2] = boxes[index];
    const left = Math.max(Math.min(x1, context.canvas.width - width), 0);
    const captionBox = [y1 - height, y2, y1]
      .map((top) => [left, top, left + width, top + height])
      .find(isFree);
    if (!captionBox) return;
    captionBoxes.push(captionBox);
    context.fillStyle = getClassColor(detection);
    context.fillRect(left, captionBox[1], width, height);
    context.fillStyle = "black";
    context.fillText(text, left + padding, captionBox[1] + height / 2);
  });
}
