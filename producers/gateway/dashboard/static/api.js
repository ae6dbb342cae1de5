// Calls to the gateway, with the API key once the reader has given it.

const KEY = "slatestream.key";

export class Locked extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);

export async function call(path, body) {
  // A header holds bytes, and the gateway compares them with the key's UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(KEY) ?? ""));
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    signal: AbortSignal.timeout(8000),
  }).catch(() => {
    throw new Error("The gateway does not answer");
  });
  if (response.status === 401) throw new Locked("The API key was refused");
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Error(answer?.error ?? `The gateway answered ${response.status}`);
  return answer;
}
