// Requests to the server, and the arrays in its answers.

const GONE = "The server does not answer. Start jaxpend explore again, and reload this page.";

async function send(route, body, signal) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`api/${route}`, { ...post, signal }).catch(lost);
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answered ${response.status}. Reload the page.`);
}

function lost(error) {
  throw error.name === "AbortError" ? error : new Error(GONE);
}

export async function ask(route, body) {
  return (await send(route, body)).json();
}

/** Yield the messages of a route. Aborting `signal` makes the server drop the rest. */
export async function* listen(route, body, signal) {
  const reader = (await send(route, body, signal)).body.getReader();
  const decoder = new TextDecoder();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(lost);
    if (done) return;
    const lines = (rest + decoder.decode(value, { stream: true })).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      signal.throwIfAborted();
      if (message.type === "error") throw new Error(message.error);
      yield message;
    }
  }
}

export function bytes(text) {
  const binary = atob(text);
  const array = new Uint8Array(binary.length);
  for (let k = 0; k < array.length; k++) array[k] = binary.charCodeAt(k);
  return array;
}

export const floats = (text) => new Float32Array(bytes(text).buffer);
export const doubles = (text) => new Float64Array(bytes(text).buffer);
