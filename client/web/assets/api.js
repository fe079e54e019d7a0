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

/**
 * @param {string} path
 * @param {string} [capture]
 */
async function get(path, capture) {
  try {
    const response = await fetch(address(path, { capture }));
    if (response.ok) return await response.json();
    throw new RequestError(response.status, (await response.text()).trim());
  } catch (error) {
    throw error instanceof RequestError ? error : new RequestError(0, String(error));
  }
}

/** @returns {Promise<{socket: string | null}>} */
export const getSettings = () => get("api/settings");

/** @returns {Promise<CaptureStatus[]>} */
export const getCaptures = async () => (await get("api/status")).parameters.captures;

/** @type {(capture?: string) => Promise<Profile[]>} */
export const getProfiles = async (capture) =>
  (await get("api/profile", capture)).parameters.profiles;

/** @type {(capture?: string) => Promise<Stack[]>} */
export const getStacks = async (capture) => (await get("api/stacks", capture)).parameters.stacks;
