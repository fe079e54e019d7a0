// Requests to `auxtrace web`, which passes them on to the daemon.

const token = new URLSearchParams(location.search).get("token") ?? "";

export class RequestError extends Error {
  /**
   * @param {number} status HTTP's, or 0 if the server did not answer
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {Record<string, string | undefined>} query empty values are left out
 */
export function address(path, query = {}) {
  const parameters = new URLSearchParams({ token });
  for (const [name, value] of Object.entries(query)) {
    if (value) parameters.set(name, value);
  }
  return `${path}?${parameters}`;
}

/** More would make an address too long. Without IDs, the server takes all that it shows. */
const MAX_IDS = 400;

/**
 * The query that picks these captures, whatever their names.
 * @param {{id: number}[]} captures
 */
export const byIds = (captures) => ({
  ids: captures.length > MAX_IDS ? undefined : captures.map(({ id }) => `#${id}`).join(" "),
});

/**
 * @param {string} path
 * @param {Record<string, string | undefined>} query
 */
async function get(path, query = {}) {
  try {
    const response = await fetch(address(path, query));
    if (!response.ok) throw new RequestError(response.status, (await response.text()).trim());
    return await response.json();
  } catch (error) {
    throw error instanceof RequestError ? error : new RequestError(0, String(error));
  }
}

/** @returns {Promise<{socket: string | null}>} */
export const getSettings = () => get("api/settings");

/** @returns {Promise<CaptureStatus[]>} */
export const getCaptures = async () => (await get("api/status")).parameters.captures;

/**
 * @param {CaptureStatus[]} captures
 * @param {number | undefined} after the number of the last answer
 * @param {boolean} whole whether to have it all again
 * @returns {Promise<PageTree>}
 */
export const getChanges = (captures, after, whole) =>
  get("api/profile", { ...byIds(captures), after: after?.toString(), whole: whole ? "1" : "" });

/** @type {(captures: CaptureStatus[], tids?: number[]) => Promise<Stack[]>} */
export const getStacks = async (captures, tids) =>
  (await get("api/stacks", { ...byIds(captures), tid: tids?.join(",") })).parameters.stacks;
