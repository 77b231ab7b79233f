// Requests to the admin port. Paths are relative, so a proxy may serve the console under a prefix.

import { askForToken, token } from "./session.js";

const TIMEOUT_MS = 60_000;

/**
 * @typedef {object} Call
 * @property {AbortSignal} signal
 * @property {string} [method]
 * @property {Record<string, string | number | boolean | null | undefined>} [query]
 * @property {unknown} [body]
 */

/** @template T @param {string} path @param {Call} call @returns {Promise<T>} */
export async function json(path, call) {
  return parse(await (await send(path, call, TIMEOUT_MS)).text());
}

/**
 * Calls `take` with the lines that have arrived, until the stream ends.
 * @template T @param {string} path @param {Call} call @param {(lines: T[]) => void} take
 */
export async function stream(path, call, take) {
  const reader = (await send(path, call)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    take(lines.filter(Boolean).map(parse));
  }
}

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {Call} call @param {number} [timeout] @returns {Promise<Response>} */
async function send(path, call, timeout) {
  const { method, body, query = {} } = call;
  const url = new URL(path, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value || value === 0) url.searchParams.set(name, String(value));
  }
  const headers = new Headers();
  const used = token();
  if (used) headers.set("Authorization", `Bearer ${used}`);
  if (body)
    headers.set("Content-Type", `application/${method === "PATCH" ? "merge-patch+" : ""}json`);
  const signal = timeout
    ? AbortSignal.any([call.signal, AbortSignal.timeout(timeout)])
    : call.signal;
  const response = await fetch(url, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
    cache: "no-store",
  }).catch((cause) => {
    throw new Error("The server does not answer. What is shown may be out of date.", { cause });
  });
  if (response.ok) return response;
  const message = await explanation(response);
  if (response.status !== 401) throw new Refusal(response.status, message);
  // A late refusal of an earlier token says nothing about the present one.
  if (used === token()) await askForToken(message);
  return send(path, call, timeout);
}

/** @param {Response} response @returns {Promise<string>} */
async function explanation(response) {
  const text = await response.text();
  const fallback = `${response.status} ${response.statusText} ${text.slice(0, 300)}`;
  try {
    return JSON.parse(text).message ?? fallback;
  } catch {
    return fallback;
  }
}

/**
 * Keeps the digits of integers that a double would round, such as 64-bit ids in event data.
 * @param {string} text
 */
function parse(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @param {string} _key @param {unknown} value @param {{ source?: string }} [context] */
  const revive = (_key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source
      ? rawJSON(context.source)
      : value;
  return JSON.parse(text, revive);
}
