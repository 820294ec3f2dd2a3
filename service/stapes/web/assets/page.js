// Ties the controls to the microphone, the server and the transcript.

import { Meter } from "./meter.js";
import { openMicrophone } from "./microphone.js";
import { address, request } from "./server.js";
import { LiveStream } from "./stream.js";
import { Transcript, clock } from "./transcript.js";

const $ = (id) => document.getElementById(id);
const transcript = new Transcript($("scroller"), $("finals"), $("partial"));
const meter = new Meter($("level"));
const player = $("player");
const key = () => $("key").value.trim();

let state = "idle"; // or "listening", or "busy"
let stop = null; // what the main button does while the page is not idle
let title = "transcript";

function enter(next, status, onStop = null) {
  [state, stop] = [next, onStop];
  document.body.className = next;
  $("listen").textContent = next === "listening" ? "Stop" : onStop ? "Cancel" : "Start listening";
  // Not `disabled`, which would drop the keyboard's focus.
  $("listen").ariaDisabled = next !== "idle" && !onStop;
  $("choose").ariaDisabled = next !== "idle";
  $("status").textContent = status;
  $("progress").hidden = next !== "busy";
  $("progress").removeAttribute("value");
  $("results").hidden = transcript.utterances.length === 0;
}

function report(error) {
  $("problem").textContent = error.code === "cancelled" ? "" : error.message;
  if (error.code === "unauthorized") {
    $("settings").open = true;
    $("key").focus();
  }
}

function fail(error) {
  enter("idle", "Ready");
  report(error);
}

function begin(name, seek) {
  title = name;
  transcript.clear(seek);
  player.hidden = true;
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  player.load();
}

function options() {
  const hotwords = $("hotwords").value.split(",").map((word) => word.trim());
  return [
    ["format", $("format").checked],
    ...($("model").value ? [["model", $("model").value]] : []),
    ...hotwords.filter(Boolean).map((word) => ["hotword", word]),
  ];
}

async function describeServer() {
  const { data: models } = JSON.parse(await request(address("v1/models"), key()));
  const chosen = models.find(({ name }) => name === $("model").value) ?? models[0];
  $("model").replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === chosen.name)));
  $("model-field").hidden = models.length < 2;
  $("server").textContent = [chosen.name, chosen.device, chosen.kernel].join(" · ");
  $("problem").textContent = "";
}

async function listen() {
  enter("busy", "Opening the microphone…");
  await describeServer(); // a websocket cannot tell a wrong key from a lost connection
  let stream = null;
  let [heard, heardAt, latency] = [0, 0, null];
  const microphone = await openMicrophone(
    (block) => {
      [heard, heardAt] = [heard + block.length / microphone.sampleRate, performance.now()];
      meter.add(block);
      stream.send(block);
    },
    () => finish(),
  );
  const release = () => {
    microphone.close();
    meter.clear();
  };
  const finish = () => {
    release();
    enter("busy", "Finishing…");
    stream.end();
  };
  const whileListening = (status) => state === "listening" && ($("status").textContent = status);

  begin("transcript", null);
  enter("listening", "Connecting…", finish);
  stream = new LiveStream(options(), microphone.sampleRate, key(), {
    connected: () => whileListening("Listening"),
    interrupted: () => whileListening("Reconnecting. Keep talking: the audio is kept."),
    partial: (text) => transcript.showPartial(text),
    final: (words) => {
      transcript.addFinal(words);
      $("results").hidden = false;
    },
    progress: (processed) => {
      if (state !== "listening") return;
      const now = Math.max(0, (heard - processed) * 1000 + performance.now() - heardAt);
      latency = 0.7 * (latency ?? now) + 0.3 * now;
      $("latency").textContent = `${Math.round(latency)} ms`;
    },
    done: () => enter("idle", summary(heard)),
    failed: (error) => {
      release();
      fail(error);
    },
  });
}

async function transcribe(file) {
  const cancel = new AbortController();
  enter("busy", `Sending ${file.name}…`, () => cancel.abort());
  await describeServer(); // a wrong key shows before a long upload
  if (cancel.signal.aborted) return enter("idle", "Ready");
  const onUpload = (share) => {
    if (share < 1) $("progress").value = share;
    else enter("busy", `Transcribing ${file.name}…`, stop);
  };
  const body = file.slice(); // without a type, as only the content counts
  const reply = await request(address("v1/transcribe", options()), key(), { body, onUpload, signal: cancel.signal });
  const { utterances, duration, warnings } = JSON.parse(reply);

  begin(file.name.replace(/\.[^.]*$/, "") || "transcript", (seconds) => {
    player.currentTime = seconds;
    player.play().catch(() => {}); // the player shows why, or is hidden
  });
  for (const { words } of utterances) transcript.addFinal(words);
  player.src = URL.createObjectURL(file);
  enter("idle", `${file.name} · ${summary(duration)}`);
  $("latency").textContent = "–";
  $("problem").textContent = warnings.join("; ");
}

function summary(seconds) {
  const count = transcript.utterances.flat().length;
  return `${count || "No"} word${count === 1 ? "" : "s"} in ${clock(seconds)}`;
}

async function save(format) {
  const body = JSON.stringify(transcript.utterances);
  const url = address("page/subtitles", { format });
  const text = format === "txt" ? transcript.text : await request(url, key(), { body });
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${title}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copy() {
  if (!navigator.clipboard) return getSelection().selectAllChildren($("finals")); // plain HTTP
  await navigator.clipboard.writeText(transcript.text);
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 1500);
}

function open(file) {
  if (!file) return;
  if (state === "idle") transcribe(file).catch(fail);
  else report(new Error("One recording at a time: stop this one first."));
}

function followPlayback() {
  transcript.follow(player.currentTime);
  if (!player.paused) requestAnimationFrame(followPlayback);
}

$("listen").onclick = () => (state === "idle" ? listen().catch(fail) : stop?.());
$("choose").onclick = () => state === "idle" && $("file").click();
$("file").onchange = () => {
  open($("file").files[0]);
  $("file").value = "";
};
$("copy").onclick = () => copy().catch(report);
for (const button of document.querySelectorAll("[data-save]")) {
  button.onclick = () => save(button.dataset.save).catch(report);
}
$("key").onchange = $("model").onchange = () => describeServer().catch(report);

player.onloadedmetadata = () => (player.hidden = false);
player.onplay = followPlayback;
player.onseeked = () => transcript.follow(player.currentTime);

document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  open(event.dataTransfer.files[0]);
};

describeServer().catch(report);
