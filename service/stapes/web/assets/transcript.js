// The words on the page. Whatever the server sends is set as text, never as markup.

const DOUBTFUL_BELOW = 0.5;

export function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const pad = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(Math.floor(seconds) % 60)}`;
}

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

export class Transcript {
  /** Each utterance is a list of `{word, start, end, confidence}`. */
  utterances = [];
  #spans = [];
  #current = null;
  #seek = null;

  constructor(scroller, finals, partial) {
    Object.assign(this, { scroller, finals, partial });
  }

  get text() {
    return this.utterances.map((words) => `${words.map(({ word }) => word).join(" ")}\n`).join("");
  }

  /** With `seek`, words and times become links into the recording. */
  clear(seek = null) {
    this.utterances = [];
    this.#spans = [];
    this.#seek = seek;
    this.finals.replaceChildren();
    this.finals.classList.toggle("seekable", seek !== null);
    this.finals.ariaLive = seek ? "off" : "polite";
    this.partial.textContent = "";
  }

  showPartial(text) {
    this.#keepEndInView(() => (this.partial.textContent = text));
  }

  addFinal(words) {
    this.#keepEndInView(() => {
      this.partial.textContent = "";
      if (words.length === 0) return;
      this.utterances.push(words);
      const line = document.createElement("p");
      line.append(this.#time(words[0].start));
      for (const word of words) line.append(this.#word(word), " ");
      this.finals.append(line);
    });
  }

  /** Highlights the word that is spoken at `seconds`. */
  follow(seconds) {
    const spoken = this.#spans.findLast(({ start }) => start <= seconds + 0.01);
    const span = spoken && seconds < spoken.end + 1 ? spoken.span : null;
    if (span === this.#current) return;
    this.#current?.classList.remove("current");
    this.#current = span;
    if (!span) return;
    span.classList.add("current");
    const [word, view] = [span.getBoundingClientRect(), this.scroller.getBoundingClientRect()];
    if (word.top < view.top || word.bottom > view.bottom) {
      this.scroller.scrollTop += word.top - view.top - view.height / 3;
    }
  }

  #time(start) {
    if (!this.#seek) return element("span", "time", clock(start));
    const button = element("button", "time", clock(start));
    button.ariaLabel = `Play from ${clock(start)}`;
    button.onclick = () => this.#seek(start);
    return button;
  }

  #word({ word, start, end, confidence }) {
    const span = element("span", confidence < DOUBTFUL_BELOW ? "word doubtful" : "word", word);
    span.title = `${Math.round(confidence * 100)}% sure`;
    span.onclick = () => this.#seek?.(start);
    this.#spans.push({ span, start, end });
    return span;
  }

  // Live captions scroll by themselves, unless the reader has scrolled back.
  #keepEndInView(change) {
    const view = this.scroller;
    const following = !this.#seek && view.scrollHeight - view.scrollTop - view.clientHeight < 48;
    change();
    if (following) view.scrollTop = view.scrollHeight;
  }
}
