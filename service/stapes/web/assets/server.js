// The server's HTTP routes. Addresses are relative, so the page works behind a path prefix.

/** `code` is the server's own name for the cause. */
export class Refusal extends Error {
  constructor({ code, message }) {
    super(code === "unauthorized" ? "This server needs a valid API key. Enter it under Settings." : message);
    this.code = code;
  }
}

export function address(path, query = []) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  return url;
}

/** The key's UTF-8 bytes, a character each, as headers and base64 take them. */
export function keyBytes(key) {
  return String.fromCharCode(...new TextEncoder().encode(key));
}

/** Resolves to the reply's text. This is not `fetch`, which cannot report an upload's progress. */
export function request(url, key, { body = null, onUpload = null, signal = null } = {}) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(body === null ? "GET" : "POST", url);
    if (key) call.setRequestHeader("Authorization", `Bearer ${keyBytes(key)}`);
    call.upload.onprogress = ({ loaded, total }) => onUpload?.(loaded / total);
    call.onload = () => (call.status === 200 ? resolve(call.responseText) : reject(refusalOf(call)));
    call.onerror = () => reject(new Refusal({ code: "unreachable", message: "The server does not answer." }));
    call.onabort = () => reject(new Refusal({ code: "cancelled", message: "Cancelled." }));
    signal?.addEventListener("abort", () => call.abort());
    call.send(body);
  });
}

function refusalOf({ responseText, status }) {
  const unexplained = { code: "unreachable", message: `The server answered with status ${status}.` };
  try {
    return new Refusal({ ...unexplained, ...JSON.parse(responseText) });
  } catch {
    return new Refusal(unexplained);
  }
}
