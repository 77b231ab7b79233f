// The admin API's paths, and the shapes of its answers as far as the console reads them.

import { json } from "./http.js";

/** @typedef {{ namespace: string, name: string }} Name */
/** @typedef {"ok" | "warning" | "critical"} Health */
/** @typedef {{ time: string, message: string }} Failure */

/**
 * @typedef {object} Trigger
 * @property {string} namespace
 * @property {string} name
 * @property {string} broker
 * @property {string} brokerNamespace
 * @property {string | null} subscriber
 * @property {string} state
 * @property {Health} health
 * @property {string | null} message
 * @property {number} backlog
 * @property {number | null} oldestAgeSeconds
 * @property {number} missed
 * @property {number | null} deadLetters
 * @property {number} deliveredPerSecond
 * @property {number} failedPerSecond
 * @property {Failure | null} lastError
 */

/**
 * @typedef {object} Settings
 * @property {boolean} paused
 * @property {string | null} deadLetterSink
 * @property {{ attributes?: Record<string, string>, filters?: unknown[], source?: { uid: string, names: string[] }, claim?: Claim } | null} rule
 * @property {Delivery | null} delivery
 * @property {Failure[]} lastErrors
 */
/** @typedef {{ route?: string, order?: number, fallback?: boolean }} Claim */
/** @typedef {{ retries: number, backoffPolicy: string, backoffDelaySeconds: number, timeoutSeconds: number, order: string }} Delivery */
/** @typedef {Trigger & Settings} Details */

/**
 * @typedef {object} Broker
 * @property {string} namespace
 * @property {string} name
 * @property {string} state
 * @property {string | null} message
 * @property {number} triggers
 * @property {number | null} acceptedPerSecond
 */

/**
 * @typedef {object} Overview
 * @property {Record<string, number | null>} totals
 * @property {{ total: number, items: Broker[] }} brokers
 * @property {{ total: number, offset: number, items: Trigger[] }} triggers
 */

/** @typedef {import("./event.js").CloudEvent} CloudEvent */
/** @typedef {{ partition: number, offset: number, time: string, event: CloudEvent, dataOmitted?: number, redriven?: boolean }} Stored */
/** @typedef {{ examined: number, matched: number, items: (Stored & { matched: boolean, reason: string | null })[] }} Trial */

/**
 * @typedef {object} Letter
 * @property {number} offset
 * @property {string} time
 * @property {string} reason
 * @property {number | null} status
 * @property {number} attempts
 * @property {string} destination
 * @property {string | null} answer The start of the subscriber's last body.
 * @property {CloudEvent} event
 */

const ROOT = "apis/switchyard.dev/v1";

/** @param {Name} object */
export function nameOf({ namespace, name }) {
  return `${namespace}/${name}`;
}

/** @param {Trigger} trigger @returns {Name} */
export function brokerOf(trigger) {
  return { namespace: trigger.brokerNamespace, name: trigger.broker };
}

/** @param {string} text `NAMESPACE/NAME` @returns {Name | undefined} */
export function parseName(text) {
  const parts = /^([a-z0-9][a-z0-9-]*)\/([a-z0-9][a-z0-9.-]*)$/.exec(text.trim());
  return parts ? { namespace: parts[1], name: parts[2] } : undefined;
}

/** @param {"brokers" | "triggers"} plural @param {Name} object @param {string} subresource */
export function pathOf(plural, { namespace, name }, subresource) {
  return `${ROOT}/namespaces/${namespace}/${plural}/${name}/${subresource}`;
}

/** @param {import("./http.js").Call} call @returns {Promise<Overview>} */
export function overview(call) {
  return json(`${ROOT}/overview`, call);
}

/** @param {Name} trigger */
function resourcePath({ namespace, name }) {
  return `apis/eventing.knative.dev/v1/namespaces/${namespace}/triggers/${name}`;
}

/** @param {Name} trigger @param {boolean} paused @param {AbortSignal} signal */
export async function setPaused(trigger, paused, signal) {
  const body = { metadata: { annotations: { "switchyard.dev/paused": paused ? "true" : null } } };
  await json(resourcePath(trigger), { method: "PATCH", body, signal });
}

/**
 * Nothing on Kubernetes, where the admin port does not serve the object itself.
 * @param {Name} trigger @param {AbortSignal} signal
 */
export async function whyNotReady(trigger, signal) {
  /** @type {{ status?: { conditions?: { type: string, message?: string }[] } } | undefined} */
  const object = await json(resourcePath(trigger), { signal }).catch(() => undefined);
  return object?.status?.conditions?.find((it) => it.type === "Ready")?.message;
}
