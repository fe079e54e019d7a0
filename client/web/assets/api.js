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
 * @param {CaptureStatus[]} captures
 */
async function get(path, captures = []) {
  try {
    const response = await fetch(address(path, byIds(captures)));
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

/** @type {(captures: CaptureStatus[]) => Promise<PageTree>} */
export const getTree = (captures) => get("api/profile", captures);

/** @type {(captures: CaptureStatus[]) => Promise<Stack[]>} */
export const getStacks = async (captures) => (await get("api/stacks", captures)).parameters.stacks;
