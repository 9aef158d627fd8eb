// Decides, by file name, which job receives a set of files and which role each file has.

const CONFIG_PATTERN = /\.(cfg|ya?ml|config|pbtxt)$/i;
const TENSORS_PATTERN = /\.(npy|npz|safetensors)$/i;
const DATASET_PATTERN = /\.(zip|tar(\.\w+)?|tgz|xml|csv)$/i;
const LABELS_PATTERN = /\.(txt|names)$/i;

export const isImage = (file) => file.type.startsWith("image/");

// Returns undefined for a type that either job accepts, such as JSON.
function inferRoute(file) {
  if (isImage(file) || TENSORS_PATTERN.test(file.name)) return "decode";
  return DATASET_PATTERN.test(file.name) ? "anchors" : undefined;
}

// Returns `{ route, dataFiles, configFiles, labelFiles }`. `activeRoute` resolves ambiguous types.
// `isConfigTarget` is true for the config picker, where an unrecognized file is a config.
export function routeFiles(files, activeRoute, isConfigTarget) {
  const routes = files.map(inferRoute).filter(Boolean);
  const route = routes.includes(activeRoute) ? activeRoute : (routes[0] ?? activeRoute);
  const classifyFile = (file) => {
    if (inferRoute(file)) return "dataFiles";
    if (isConfigTarget || CONFIG_PATTERN.test(file.name)) return "configFiles";
    return route === "decode" && LABELS_PATTERN.test(file.name) ? "labelFiles" : "dataFiles";
  };
  const filesByRole = Object.groupBy(files, classifyFile);
  return { route, dataFiles: [], configFiles: [], labelFiles: [], ...filesByRole };
}
