// Talks to the admin listener.

/**
 * Fails with a sentence for the reader.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options) {
  // A gateway may serve the page under a prefix, and `fetch` refuses an address that holds the token.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("Transom does not answer.", { cause: error });
  });
  if (reply.ok) return reply.json();
  const cause = (await reply.text()).trim().slice(0, 1000) || `Transom answered with status ${reply.status}`;
  throw new Error(cause[0].toUpperCase() + cause.slice(1) + (cause.endsWith(".") ? "" : "."));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
