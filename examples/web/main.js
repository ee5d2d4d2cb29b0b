// @ts-check
// Connects the page's controls to the denoiser.

import init, { Engine } from "./pkg/stillvox_web.js";
import { Input, openPhantom } from "./input.js";
import { openFiles } from "./open.js";
import { rounded } from "./scan.js";
import { drawSlice } from "./view.js";

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);

// What to say when a field breaks the limits that index.html gives it.
const FIELD_RULES = {
  weight: "The weight must be a number, 0 or more.",
  iterations: "The iterations must be a whole number from 1 to 1,000,000.",
  memory: "The memory must be a number of MiB from 1 to 65,536.",
  ratio: "The ratio must be a number from 0.000001 to 1,000,000. Most images need 0.1 to 6.",
};
/** @type {Record<string, number>} */
const USUAL_ITERATIONS = { tv: 50, tgv: 300 };

/** @type {Input | undefined} */
let input;
/** @type {import("./pkg/stillvox_web.js").Volume | undefined} */
let result;
// How the result was made.
let made = { settings: "", summary: "" };
/** @type {Engine} */
let engine;
const started = init().then(openEngine);

// One task runs at a time. A denoising run stops, or never starts, once a later task is waiting.
let [queue, latest] = [Promise.resolve(), 0];

/** @param {(isLatest: () => boolean) => Promise<void>} task */
function enqueue(task) {
  const number = ++latest;
  const isLatest = () => number === latest;
  say("Working…", "busy");
  const run = () => started.then(() => task(isLatest));
  queue = queue.then(run).catch(async (error) => {
    if (error.name === "DeviceLost") {
      engine.free();
      await openEngine();
      error.message = "The GPU was lost, and is open again. Change a setting to go on; less memory may help.";
    }
    if (error instanceof WebAssembly.RuntimeError) halt();
    if (isLatest()) say(sentence(error.message), "error");
  });
}

/**
 * The library's messages have no capital and no full stop.
 * @param {string} text
 */
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");

/** @type {(text: string, state: "busy" | "done" | "error") => void} */
function say(text, state) {
  // A page that has failed for good keeps the message that says so.
  if ($("controls").disabled) return;
  $("status").textContent = text;
  $("status").dataset.state = state;
  $("progress").value = state === "done" ? 1 : 0;
  $("download").disabled = state !== "done";
}

// The module traps when it runs out of memory, and then never answers.
function halt() {
  say("The page has stopped, probably for lack of memory. Reload it, and try a smaller file or less memory.", "error");
  $("controls").disabled = true;
}

async function openEngine() {
  let text = "Running on WebGPU.";
  try {
    engine = await Engine.webgpu();
    if (engine.is_software()) text += " The browser offers only a software adapter, which is slow.";
  } catch (/** @type {any} */ error) {
    engine = Engine.cpu();
    let cause = `WebGPU does not start (${error.message.split(";")[0]})`;
    if (!("gpu" in navigator)) cause = `This browser has no WebGPU${isSecureContext ? "" : " without HTTPS"}`;
    text = `${cause}, so one CPU core does the work, and the page waits for it.`;
  }
  Object.assign($("device"), { textContent: text, className: text === "Running on WebGPU." ? "" : "warning" });
}

/**
 * @returns {[number, number, number, string, number | undefined]} the weight, the iterations, the budget in bytes, the
 * kernel, and the ratio if the model is TGV
 */
function readSettings() {
  const isTgv = $("model").value === "tgv";
  const broken = Object.entries(FIELD_RULES).filter(([id]) => !$(id).validity.valid && (isTgv || id !== "ratio"));
  if (broken.length) throw new Error(broken.map(([, rule]) => rule).join(" "));
  const [weight, iterations, mebibytes] = ["weight", "iterations", "memory"].map((id) => $(id).valueAsNumber);
  return [weight, iterations, mebibytes * 2 ** 20, $("kernel").value, isTgv ? $("ratio").valueAsNumber : undefined];
}

/**
 * To two digits. A bound that was rounded down might be false.
 * @param {number} bound
 */
function roundedUp(bound) {
  const lastDigit = 10 ** (Math.floor(Math.log10(bound)) - 1);
  const shown = bound && rounded(Math.ceil(bound / lastDigit) * lastDigit, 2);
  return shown < 1e6 ? String(shown) : shown.toExponential();
}

/** @type {(title: string, outcome: import("./pkg/stillvox_web.js").Outcome) => string} */
function summarise(title, { tiles, passes, seconds, kernel, rms_error_bound: bound }) {
  const cut = `${tiles} ${tiles === 1 ? "tile" : "tiles"} and ${passes} ${passes === 1 ? "pass" : "passes"}`;
  const how = kernel ? `${cut} with the ${kernel} kernel` : cut;
  return (
    `${title} in ${seconds.toFixed(2)} s, as ${how}. The result is within ${roundedUp(bound)} RMS of the exact ` +
    "solution for this weight. That is the solver's error, not the image's quality."
  );
}

/** @param {() => boolean} isLatest */
async function denoise(isLatest) {
  if (!isLatest() || !input) return;
  const settings = readSettings();
  if (!result || made.settings !== settings.join()) {
    result = void result?.free();
    // Lets the page paint first, since the CPU does not yield.
    await new Promise((resolve) => setTimeout(resolve, 20));
    if (!isLatest()) return;
    const proceed = (/** @type {number} */ fraction) => {
      if (isLatest()) $("progress").value = fraction;
      return isLatest();
    };
    const outcome = await engine.denoise(input.volume, ...settings, proceed);
    made = { settings: settings.join(), summary: summarise(input.title, outcome) };
    result = outcome.into_volume();
    draw();
  }
  if (isLatest()) say(made.summary, "done");
}

/** @param {Input} next */
function replaceInput(next) {
  input?.volume.free();
  result = void result?.free();
  input = next;
  const [slices] = input.shape;
  Object.assign($("slice"), { max: slices - 1, value: slices >> 1, disabled: slices === 1 });
  $("notes").textContent = input.notes.join(" ");
  draw();

  const [suggested, [black, white]] = [engine.choose_weight(input.volume), input.contrast];
  if (!suggested && black < white) $("notes").append(" No noise was found, so the weight starts at 0.");
  const most = 4 * suggested || (white - black) / 4 || 1;
  Object.assign($("weight-slider"), { max: most, step: most / 200, value: suggested });
  $("weight").value = suggested;
}

/** @param {() => Promise<import("./open.js").Opened>} open */
function load(open) {
  enqueue(async (isLatest) => {
    // The complaint has a line of its own, since the last volume stays and its runs go on.
    $("complaint").textContent = "";
    let next;
    try {
      next = new Input(await open());
    } catch (/** @type {any} */ error) {
      if (error instanceof WebAssembly.RuntimeError) throw error;
      $("complaint").textContent = error.message;
    }
    if (next) replaceInput(next);
    await denoise(isLatest);
  });
}

const loadPhantom = () => load(async () => openPhantom());

/** @param {Iterable<File>} chosen */
function loadFiles(chosen) {
  const files = [...chosen];
  if (files.length && !$("controls").disabled) load(() => openFiles(files));
}

function draw() {
  if (!input) return;
  const z = $("slice").valueAsNumber;
  $("slice-label").textContent = `${z + 1} of ${input.shape[0]}`;
  drawSlice($("before"), input.volume.slice(z), input.shape, input.contrast);
  drawSlice($("after"), result?.slice(z), input.shape, input.contrast);
}

function download() {
  if (!input || !result) return;
  const href = URL.createObjectURL(input.fileOf(result));
  Object.assign(document.createElement("a"), { href, download: input.downloadName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

$("phantom").onclick = loadPhantom;
$("open").onclick = () => $("file").click();
$("file").onchange = () => {
  loadFiles($("file").files);
  // Or the same file could not be picked again.
  $("file").value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  loadFiles(event.dataTransfer?.files ?? []);
};
$("weight-slider").oninput = () => {
  $("weight").value = rounded($("weight-slider").valueAsNumber);
  enqueue(denoise);
};
$("model").onchange = () => {
  $("ratio-label").style.display = $("model").value === "tgv" ? "" : "none";
  // A count that the user typed stays.
  if (Object.values(USUAL_ITERATIONS).includes($("iterations").valueAsNumber)) {
    $("iterations").value = USUAL_ITERATIONS[$("model").value];
  }
};
$("settings").onchange = (/** @type {Event} */ event) => {
  if (event.target === $("weight-slider")) return;
  if ($("weight").validity.valid) $("weight-slider").value = $("weight").value;
  enqueue(denoise);
};
$("slice").oninput = draw;
$("views").onwheel = (/** @type {WheelEvent} */ event) => {
  const z = $("slice").valueAsNumber + Math.sign(event.deltaY);
  // Where there is no slice to go to, the wheel scrolls the page. With Ctrl it zooms.
  if (!input || !event.deltaY || event.ctrlKey || z < 0 || z >= input.shape[0]) return;
  event.preventDefault();
  $("slice").value = z;
  draw();
};
$("download").onclick = download;
onerror = halt;

loadPhantom();
// If the module does not load, this script fails, and index.html says so.
await started;
