// @ts-check
import init, { Engine, Volume } from "./pkg/stillvox_web.js";
import { isNpy, npyHeader, readNpy } from "./npy.js";

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);

/** @typedef {{volume: Volume, name: string, shape: number[], isTiff: boolean, window: number[]}} Input */
/** @type {Input | undefined} */
let input;
/** @type {Volume | undefined} */
let result;
// How the result was made.
let made = { settings: "", summary: "" };
/** @type {Engine} */
let engine;

// One task runs at a time. A denoising run stops, or never starts, once a later task is waiting.
let [queue, latest] = [Promise.resolve(), 0];

/** @param {(isLatest: () => boolean) => Promise<void>} task */
function enqueue(task) {
  const number = ++latest;
  const isLatest = () => number === latest;
  $("download").disabled = true;
  say("Working…", "busy");
  queue = queue.then(() => task(isLatest)).catch(async (error) => {
    if (error.name === "DeviceLost") {
      engine.free();
      await openEngine();
      error.message = "The GPU was lost, and is open again. Change a setting to go on; less memory may help.";
    }
    if (isLatest()) say(error.message, "error");
  });
}

/** @type {(text: string, state: string) => void} */
function say(text, state) {
  $("status").textContent = text;
  $("status").dataset.state = state;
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

/** @param {() => boolean} isLatest */
async function denoise(isLatest) {
  if (!isLatest()) return;
  if (!engine) return say("The page did not load; build pkg/ again, and reload.", "error");
  if (!input) return say("Choose a volume.", "idle");
  const [weight, iterations, mebibytes] = ["weight", "iterations", "memory"].map((id) => $(id).valueAsNumber);
  /** @type {[number, number, number, string]} */
  const settings = [weight, iterations, mebibytes * 2 ** 20, $("kernel").value];
  if (!result || made.settings !== settings.join()) {
    result = void result?.free();
    // Lets the page paint first, since the CPU does not yield.
    await new Promise((resolve) => setTimeout(resolve, 20));
    const proceed = (/** @type {number} */ fraction) => {
      $("progress").value = fraction;
      return isLatest();
    };
    const outcome = await engine.denoise(input.volume, ...settings, proceed);
    const { tiles, passes, seconds, kernel, rms_error_bound: bound } = outcome;
    const cut = `${tiles} ${tiles === 1 ? "tile" : "tiles"} and ${passes} ${passes === 1 ? "pass" : "passes"}`;
    const error = `within ${bound.toPrecision(2)} RMS of the exact solution`;
    const how = kernel ? `${cut} with the ${kernel} kernel` : cut;
    const summary = `${input.name}: ${input.shape.join("×")} in ${seconds.toFixed(2)} s, as ${how}; ${error}.`;
    result = outcome.into_volume();
    made = { settings: settings.join(), summary };
    draw();
  }
  if (!isLatest()) return;
  $("download").disabled = false;
  say(made.summary, "done");
}

/** @type {(name: string, read: () => Promise<{volume: Volume, shape?: number[], isTiff?: boolean}>) => void} */
function load(name, read) {
  enqueue(async (isLatest) => {
    // The complaint has a line of its own, since the last volume stays and its runs go on.
    $("complaint").textContent = "";
    const loaded = await read().catch((error) => {
      $("complaint").textContent = `Cannot read ${name}: ${error.message}.`;
    });
    if (!loaded) return denoise(isLatest);
    const { volume, shape = [...volume.shape()], isTiff = false } = loaded;
    input?.volume.free();
    result = void result?.free();
    const slices = volume.shape()[0];
    const sorted = volume.slice(slices >> 1).filter(Number.isFinite).sort();
    const window = [0.002, 0.998].map((share) => sorted[Math.floor(share * sorted.length)]);
    input = { volume, name, shape, isTiff, window };
    Object.assign($("slice"), { max: slices - 1, value: slices >> 1 });
    draw();
    const suggested = engine.choose_weight(volume);
    const most = 4 * suggested || (window[1] - window[0]) / 4 || 1;
    Object.assign($("weight-slider"), { max: most, step: most / 200, value: suggested });
    $("weight").value = suggested;
    await denoise(isLatest);
  });
}

/** @param {File | undefined} file */
function loadFile(file) {
  if (!file) return;
  load(file.name, async () => {
    if (file.size > 2 ** 30) throw new Error("it is over 1 GiB; the command line reads such files");
    const bytes = new Uint8Array(await file.arrayBuffer());
    if (/^(II|MM)/.test(String.fromCharCode(bytes[0], bytes[1]))) return { volume: Volume.from_tiff(bytes), isTiff: true };
    if (!isNpy(bytes)) throw new Error("it is neither .npy nor TIFF");
    const { values, shape } = readNpy(bytes);
    const [slices, rows, columns] = [1, ...shape].slice(-3);
    return { volume: new Volume(values, slices, rows, columns), shape };
  });
}

function draw() {
  if (!input) return;
  const [[slices, height, width], [low, high], z] = [input.volume.shape(), input.window, $("slice").valueAsNumber];
  $("slice-label").textContent = `${z + 1} of ${slices}`;
  for (const [canvas, volume] of [[$("before"), input.volume], [$("after"), result]]) {
    Object.assign(canvas, { width, height });
    if (!volume) continue;
    const image = new ImageData(width, height);
    volume.slice(z).forEach((/** @type {number} */ value, /** @type {number} */ index) => {
      image.data.fill((255 * (value - low)) / (high - low), 4 * index, 4 * index + 3);
      image.data[4 * index + 3] = 255;
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
}

function download() {
  const volume = result;
  if (!input || !volume) return;
  const slices = () => Array.from({ length: volume.shape()[0] }, (_, z) => volume.slice(z));
  const parts = input.isTiff ? [volume.to_tiff()] : [npyHeader(input.shape), ...slices()];
  const name = `${input.name.replace(/\.\w+$/, "")}_denoised.${input.isTiff ? "tif" : "npy"}`;
  const href = URL.createObjectURL(new Blob(parts));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

$("phantom").onclick = () => load("phantom", async () => ({ volume: Volume.phantom() }));
$("file").onchange = () => {
  loadFile($("file").files[0]);
  // Or the same file could not be picked again.
  $("file").value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  loadFile(event.dataTransfer?.files[0]);
};
$("weight-slider").oninput = () => {
  $("weight").value = Number($("weight-slider").valueAsNumber.toPrecision(3));
  enqueue(denoise);
};
$("settings").onchange = (/** @type {Event} */ event) => {
  if (event.target === $("weight-slider")) return;
  $("weight-slider").value = $("weight").value;
  enqueue(denoise);
};
$("slice").oninput = draw;
$("views").onwheel = (/** @type {WheelEvent} */ event) => {
  if (!input) return;
  event.preventDefault();
  $("slice").stepUp(Math.sign(event.deltaY));
  draw();
};
$("download").onclick = download;
// The module traps when it runs out of memory, and then never answers.
onerror = (message) => say(`The page failed (${message}). Reload it; a smaller file or less memory may help.`, "error");

enqueue(async (isLatest) => {
  await init();
  await openEngine();
  await denoise(isLatest);
});
