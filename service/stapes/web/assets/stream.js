// A live stream that outlasts its connection. It keeps the audio since the last snapshot, and
// sends that again to whichever server answers next.

import { Refusal, address, keyBytes } from "./server.js";

const PATIENCE_MS = 60_000;
const SILENT_MS = 15_000;
const PASSING = ["restarting", "busy", "idle"];

export class LiveStream {
  #query;
  #protocols = ["stapes"];
  #on;
  #socket = null;
  #ready = false;
  #ending = false;
  #kept = [];
  #keptFrom = 0; // the byte offset of the first kept block
  #snapshot = null;
  #finals = 0; // given since this stream's start on the server
  #finalEnd = 0;
  #shift = 0; // seconds of earlier streams that could not be resumed
  #bytesPerSecond;
  #lostAt = null;
  #timer = null;

  /** `on` has `connected`, `interrupted`, `partial`, `progress`, `final`, `done` and `failed`. */
  constructor(query, sampleRate, key, on) {
    this.#query = [...query, ["sample_rate", sampleRate], ["resumable", true], ["progress", true]];
    this.#bytesPerSecond = 2 * sampleRate;
    this.#on = on;
    const urlSafe = btoa(keyBytes(key)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    if (key) this.#protocols.push(`stapes-key.${urlSafe}`);
    this.#connect();
  }

  send(block) {
    this.#kept.push(block);
    if (this.#ready) this.#socket.send(block);
  }

  end() {
    this.#ending = true;
    if (this.#ready) this.#socket.send('{"type": "end"}');
  }

  #connect() {
    const url = address("v1/stream", [...this.#query, ["resume", this.#snapshot !== null]]);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url, this.#protocols));
    socket.onopen = () => {
      if (this.#snapshot) socket.send(JSON.stringify({ type: "resume", snapshot: this.#snapshot }));
    };
    socket.onmessage = ({ data }) => {
      this.#watch();
      this.#receive(JSON.parse(data));
    };
    socket.onclose = () => this.#retry("The connection to the server was lost.");
    this.#watch();
  }

  // A network that goes away closes nothing, but progress messages stop.
  #watch() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry("The server stopped answering."), SILENT_MS);
  }

  #receive(message) {
    switch (message.type) {
      case "ready":
        this.#ready = true;
        for (const block of this.#kept) this.#socket.send(block);
        if (this.#ending) this.end();
        return this.#on.connected();
      case "partial":
        return this.#on.partial(message.text);
      case "progress":
        this.#lostAt = null;
        return this.#on.progress(this.#shift + message.processed);
      case "final":
        return this.#receiveFinal(message);
      case "snapshot":
        this.#snapshot = message.snapshot;
        return this.#forgetUntil(message.offset);
      case "done":
        this.#hangUp();
        return this.#on.done();
      case "error":
        if (message.code === "bad_snapshot") return this.#startAgain();
        return PASSING.includes(message.code) ? this.#retry(message.message) : this.#fail(message);
    }
  }

  #receiveFinal({ index, words, end }) {
    if (index < this.#finals) return; // it comes again after a resume
    [this.#finals, this.#finalEnd] = [index + 1, end];
    const shifted = (word) => ({ ...word, start: word.start + this.#shift, end: word.end + this.#shift });
    this.#on.final(words.map(shifted));
  }

  #forgetUntil(offset) {
    while (this.#kept.length && this.#keptFrom + this.#kept[0].byteLength <= offset) {
      this.#keptFrom += this.#kept.shift().byteLength;
    }
    if (this.#kept.length && this.#keptFrom < offset) {
      this.#kept[0] = this.#kept[0].subarray((offset - this.#keptFrom) / 2);
      this.#keptFrom = offset;
    }
  }

  // The new server has another secret or model. A new stream takes the audio that has no final yet.
  #startAgain() {
    this.#forgetUntil(2 * Math.ceil((this.#finalEnd * this.#bytesPerSecond) / 2));
    this.#shift += this.#keptFrom / this.#bytesPerSecond;
    [this.#snapshot, this.#keptFrom, this.#finals, this.#finalEnd] = [null, 0, 0, 0];
    this.#hangUp();
    this.#connect();
  }

  #retry(cause) {
    this.#hangUp();
    this.#lostAt ??= performance.now();
    const waited = performance.now() - this.#lostAt;
    if (waited > PATIENCE_MS) return this.#fail({ code: "unreachable", message: cause });
    this.#on.interrupted();
    const pause = Math.min(100 + waited / 2, 2000) * (0.5 + Math.random());
    this.#timer = setTimeout(() => this.#connect(), pause);
  }

  #fail(message) {
    this.#hangUp();
    this.#on.failed(new Refusal(message));
  }

  #hangUp() {
    clearTimeout(this.#timer);
    this.#ready = false;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }
}
