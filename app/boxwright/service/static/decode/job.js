// The decode job: which tensors and images form one request.

import { JobError } from "../api.js";
import { formatCount } from "../dom.js";
import { isImage } from "../file-routing.js";
import { showDetections } from "./detections.js";

const isTensorFile = (file) => !isImage(file);
const isNpyFile = (file) => /\.npy$/i.test(file.name);
const compareNames = (first, second) =>
  first.name.localeCompare(second.name, "en", { numeric: true });

// Images can join any tensors, and .npy files can join .npy files that have other names.
// An added image replaces the one with its name or, once the job has a result, all of them.
function mergeFiles(files, addedFiles, hasResult) {
  const hasAddedName = ({ name }) => addedFiles.some((file) => file.name === name);
  const tensorFiles = files.filter(isTensorFile);
  const addedTensorFiles = addedFiles.filter(isTensorFile);
  if (tensorFiles.length && addedTensorFiles.length) {
    const areAllNpy = [...tensorFiles, ...addedTensorFiles].every(isNpyFile);
    if (!areAllNpy || tensorFiles.some(hasAddedName)) return null;
  }
  const replacesImages = hasResult && addedFiles.some(isImage);
  const isReplaced = (file) => hasAddedName(file) || (replacesImages && isImage(file));
  return [...files.filter((file) => !isReplaced(file)), ...addedFiles.toSorted(compareNames)];
}

// Images determine image_size, so its field is disabled while there are any.
function updateForm({ files, form }) {
  const control = form.getControl("image_size");
  control.disabled = files.some(isImage);
  if (control.disabled) control.value = "";
}

// `resize` and `align` relate an image to the input, so they are cleared with the last image.
function handleRemoval({ files, form }, remainingFiles) {
  if (files.some(isImage) && !remainingFiles.some(isImage)) form.resetValues(["resize", "align"]);
}

const loadBitmap = (file) =>
  createImageBitmap(file).catch(() => {
    throw new JobError(`This browser cannot open ${file.name}. Remove it, or use a PNG or a JPEG.`);
  });

async function runJob({ files, options }, send) {
  const tensorFiles = files.filter(isTensorFile);
  if (!tensorFiles.length) throw new JobError("Now add the tensors.", { isMissingInput: true });
  const imageFiles = files.filter(isImage);
  const bitmaps = await Promise.all(imageFiles.map(loadBitmap));
  const imageSizes = bitmaps.map(({ width, height }) => `${width}x${height}`).join(",");
  const request = {
    route: "decode",
    files: tensorFiles,
    options: { ...options, ...(imageSizes && { image_size: imageSizes }) },
  };
  const response = await send(request);
  const result = JSON.parse(await response.text());
  // The server accepts one size for a whole batch, but each entry needs its own image here.
  if (bitmaps.length && bitmaps.length !== result.images.length) {
    const message =
      `The batch holds ${formatCount(result.images.length, "image")}, and you chose ` +
      `${bitmaps.length}. Choose one for each entry, in the batch's order, or none.`;
    throw new JobError(message, { isMissingInput: true });
  }
  return { request, result, response, imageFiles, bitmaps };
}

export default {
  route: "decode",
  ignoredOptions: ["format", "image_ids", "category_ids"], // the page shows only format=json
  sample: {
    fileNames: ["tensors.npz", "photo.png"],
    options: { resize: "stretch", labels: "box,ball,cone" },
  },
  maxFileCount: Infinity,
  dropAdvice: "Open the directory, and drop the files that are in it.",
  mergeFiles,
  updateForm,
  handleRemoval,
  runJob,
  showOutcome: showDetections,
};
