// Recordings as text and as subtitles. They are written here so that saving needs no server.

import { joined, speakerName } from "./wording.js";

const LINE_LENGTH = 42;
const [SHORTEST_CUE, LONGEST_CUE, BREAKING_PAUSE] = [1, 7, 1]; // seconds
const CHARACTERS_PER_SECOND = 17;

export function titleOf({ name }) {
  return name ?? "Microphone";
}

/** Several recordings each get their title. */
export function toText(recordings) {
  const titled = (recording) => (recordings.length > 1 ? `${titleOf(recording)}\n\n` : "");
  return recordings.map((recording) => titled(recording) + recording.takes.map(takeText).join("")).join("\n");
}

function takeText({ allLines, note }) {
  const lines = allLines.map(({ words, speaker }, place) => {
    const isNewTurn = speaker !== undefined && speaker !== allLines[place - 1]?.speaker;
    return `${isNewTurn ? `${place ? "\n" : ""}${speakerName(speaker)}: ` : ""}${joined(words)}\n`;
  });
  return lines.join("") + (note && `[${note}]\n`);
}

export function toSrt(recording) {
  // SubRip has no escapes, so whatever players take for markup gets a look-alike.
  const harmless = (text) => text.replace(/[<>{}]/g, (mark) => "‹›()"["<>{}".indexOf(mark)]);
  const block = (cue, place) => `${place + 1}\n${timing(cue, ",")}\n${cue.voice && `[${cue.voice}] `}${harmless(cue.text)}\n\n`;
  return cuesOf(recording).map(block).join("");
}

export function toVtt(recording) {
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const block = (cue) => `${timing(cue, ".")}\n${cue.voice && `<v ${cue.voice}>`}${escaped(cue.text)}\n\n`;
  return `WEBVTT\n\n${cuesOf(recording).map(block).join("")}`;
}

function cuesOf({ takes }) {
  const cues = takes.flatMap(({ allLines, offset }) =>
    allLines.flatMap(({ words, speaker }) =>
      readableParts(words).map((part) => ({
        start: offset + part[0].start,
        end: offset + part.at(-1).end,
        text: wrapped(part).join("\n"),
        voice: speaker === undefined ? "" : speakerName(speaker),
      })),
    ),
  );
  // Each cue stays up for as long as it takes to read, unless the next one is due.
  cues.forEach((cue, place) => {
    cue.start = Math.max(cue.start, cues[place - 1]?.end ?? 0);
    const read = cue.start + Math.max(cue.text.length / CHARACTERS_PER_SECOND, SHORTEST_CUE);
    cue.end = Math.max(Math.min(Math.max(cue.end, read), cues[place + 1]?.start ?? Infinity), cue.start + 0.01);
  });
  return cues;
}

/** Halves the words at their most natural break until every part fits a cue. */
function readableParts(words) {
  const gaps = words.slice(1).map(({ start }, place) => start - words[place].end);
  const isBrief = words.at(-1).end - words[0].start <= LONGEST_CUE && gaps.every((gap) => gap < BREAKING_PAUSE);
  if (words.length === 1 || (isBrief && wrapped(words).every(({ length }) => length <= LINE_LENGTH))) return [words];
  const merits = gaps.map((gap, place) => {
    const mark = /[.?!…]$/.test(words[place].word) ? 1 : /[,;:]$/.test(words[place].word) ? 0.5 : 0;
    return mark + Math.min(gap, 2) - 4 * ((place + 1) / words.length - 0.5) ** 2;
  });
  const cut = merits.indexOf(Math.max(...merits)) + 1;
  return [...readableParts(words.slice(0, cut)), ...readableParts(words.slice(cut))];
}

/** One line, or two of about equal length. */
function wrapped(words) {
  const text = joined(words);
  const spaces = [...text.matchAll(/ /g)].map(({ index }) => index);
  if (text.length <= LINE_LENGTH || spaces.length === 0) return [text];
  const [cut] = spaces.sort((one, other) => Math.abs(2 * one + 1 - text.length) - Math.abs(2 * other + 1 - text.length));
  return [text.slice(0, cut), text.slice(cut + 1)];
}

function timing({ start, end }, decimalMark) {
  const stamp = (seconds) => {
    const milliseconds = Math.round(seconds * 1000);
    const hours = String(Math.floor(milliseconds / 3_600_000)).padStart(2, "0");
    return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", decimalMark);
  };
  return `${stamp(start)} --> ${stamp(end)}`;
}
